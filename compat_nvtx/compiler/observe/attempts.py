"""Record Dynamo's attempts to compile frames, without affecting them, in one form for every release."""

import contextlib
import dataclasses
import re
import sys
import time
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch._dynamo import convert_frame, eval_frame, exc

from ...internals.patches import Hook, Patch
from .hooks import watch

_NOTHING_TO_COMPILE = re.compile("no content in function|no ops", re.IGNORECASE)
_UNDER_CONTEXT = "under GenericContextWrappingVariable"
# When Dynamo restarts tracing to break the graph, it reports one of these in place of the real reason.
_VAGUE_REASONS = ("step_unsupported", "store_attr")
# For a branch on a tensor, the real reason appears only in a logged message that starts with this.
_BRANCH = "Data-dependent branching"
_IN_A_LOOP = "for/while loop"


class Site(NamedTuple):
    filename: str
    lineno: int


class Obstacle(NamedTuple):
    """The reason for a graph break or an eager fallback, and where it happened."""

    reason: str
    stack: list[Site]
    """The traced calls, outermost first."""


@dataclasses.dataclass
class Attempt:
    """The record of one attempt by Dynamo to compile one frame.

    ``AttemptWatcher`` fills it in during compilation. It says whether the frame compiled, hit a graph break
    or fell back to eager, and which guard failure caused a recompile.
    """

    code: CodeType
    locals: Mapping[str, Any]
    callers: list[Site]
    """The Python frames between the outermost compiled call and this frame, outermost first."""
    namespaces: dict[str, dict[str, Any]]
    """The globals of each file that was running or traced."""
    traced: dict[CodeType, None] = dataclasses.field(default_factory=dict)
    """The code objects that Dynamo traced, in the order of their first calls."""
    obstacle: Obstacle | None = None
    fell_back: bool = False
    under_context: Obstacle | None = None
    """The reason, if an open context manager turned a graph break into an eager fallback."""
    gave_up_because: str = ""
    """The reason that torch gives, if any, for not resuming after the graph break."""
    failed_guard: str | None = None
    began: float = dataclasses.field(default_factory=time.perf_counter)
    has_compiled: bool = False
    has_crashed: bool = False
    """Whether the program or a backend raised an error, as opposed to hitting a Dynamo limitation."""
    _last_error: Any = None
    _last_message: str = ""
    _break: Any = None
    _skip: Obstacle | None = None
    _translator: Any = None
    _had_open_context: bool = False


class AttemptWatcher:
    """Reports each frame that Dynamo tries to compile.

    The caller installs the result of ``patches``. Each compilation then runs inside ``around_each()``, and
    ``on_attempt`` receives its ``Attempt`` when it ends, even if it failed.
    """

    def __init__(
        self,
        on_attempt: Callable[[Attempt], None],
        around_each: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        self._on_attempt, self._around_each = on_attempt, around_each
        self._attempts: list[Attempt] = []

    def patches(self, stage: str, loss: str) -> list[Patch]:
        reasons = "get_and_maybe_log_recompilation_reason"
        if not hasattr(convert_frame, reasons):  # later releases have the plural
            reasons += "s"
        hooks: dict[str, Callable[..., Any]] = {
            "convert_frame:_compile": self._compile,
            f"convert_frame:{reasons}": self._recompile_reasons,
            "symbolic_convert:InstructionTranslatorBase.__init__": self._translate,
            "exc:Unsupported.__init__": self._unsupported,
            "exc:SkipFrame.__init__": self._skip_frame,
            "output_graph:OutputGraph.compile_subgraph": self._compile_subgraph,
        }
        if hasattr(exc, "format_graph_break_message"):  # torch 2.7 added it; its text has the hints
            hooks["exc:format_graph_break_message"] = self._message
        return [watch(f"torch._dynamo.{target}", hook, stage, loss) for target, hook in hooks.items()]

    def _compile(self, code: CodeType, names: Any, local_names: Any, /, *_: object, **__: object) -> Hook:
        attempt = Attempt(code, local_names, [], {code.co_filename: names})
        _note_callers(attempt)
        self._attempts.append(attempt)
        with self._around_each():
            try:
                result = yield
                _conclude(attempt, compiled=getattr(result, "guarded_code", result) is not None)
                return None
            except Exception as error:
                _conclude(attempt, compiled=False, error=error)
                raise
            finally:
                self._on_attempt(self._attempts.pop())

    def _recompile_reasons(self, *_: object, **__: object) -> Hook:
        reasons = yield
        if self._attempts:
            self._attempts[-1].failed_guard = str(reasons[0]) if reasons else "unknown"
        return None

    def _translate(self, tx: Any, /, *_: object, **__: object) -> Hook:
        yield
        if self._attempts:
            self._attempts[-1].traced[tx.f_code] = None
            if tx.f_code is self._attempts[-1].code or self._attempts[-1]._translator is None:
                self._attempts[-1]._translator = tx
            self._attempts[-1].namespaces.setdefault(tx.f_code.co_filename, tx.f_globals)
        return None

    def _unsupported(self, error: Any, /, *_: object, **__: object) -> None:
        if self._attempts:
            self._attempts[-1]._last_error = error
            self._attempts[-1]._had_open_context = _has_open_context(self._attempts[-1]._translator)

    def _message(self, *_: object, **__: object) -> Hook:
        message = yield
        if self._attempts:
            _note_message(self._attempts[-1], str(message))
        return None

    def _skip_frame(self, error: Any, /, *_: object, **__: object) -> Hook:
        yield
        if self._attempts and not _NOTHING_TO_COMPILE.search(str(error)):
            if _IN_A_LOOP in str(error):
                self._attempts[-1].gave_up_because = str(error)
            cause = sys.exc_info()[1]
            here = Obstacle(str(error), _sites(torch._guards.TracingContext.extract_stack()))
            self._attempts[-1]._skip = (
                _obstacle(_root_cause(cause)) if isinstance(cause, exc.Unsupported) else here
            )
        return None

    def _compile_subgraph(self, output: Any, /, *_: object, **__: object) -> Hook:
        try:
            yield
            return None
        finally:
            if self._attempts:
                reason = getattr(output, "compile_subgraph_reason", None)
                self._attempts[-1]._break = reason if reason is not None and reason.graph_break else None


def _note_message(attempt: Attempt, message: str) -> None:
    if _IN_A_LOOP in message:
        attempt.gave_up_because = message
    else:
        attempt._last_message = message


def _has_open_context(translator: Any) -> bool:
    """Return whether the frame is in a context manager that Dynamo cannot resume after a graph break."""
    state = getattr(translator, "__dict__", {})
    return bool(state.get("active_generic_context_managers") or state.get("generic_context_manager_depth"))


def _note_callers(attempt: Attempt) -> None:
    """Record the Python frames between the outermost compiled call and the frame being compiled."""
    frame: Any = sys._getframe()
    pending: list[Site] = []
    while frame := frame.f_back:
        if frame.f_code.co_filename == eval_frame.__file__:  # a compiled call began here
            attempt.callers[:0], pending = reversed(pending), []
        else:
            pending.append(Site(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno))
            attempt.namespaces.setdefault(frame.f_code.co_filename, frame.f_globals)


def _sites(stack: Any) -> list[Site]:
    return [Site(frame.filename, frame.lineno or 0) for frame in stack or ()]


def _obstacle(error: Any) -> Obstacle:
    return Obstacle(str(getattr(error, "msg", error)), _sites(getattr(error, "real_stack", None)))


def _chain(error: Any) -> list[Any]:
    """Return ``error`` followed by the ``Unsupported`` exceptions that caused it."""
    chain = [error]
    while (
        isinstance(cause := chain[-1].__cause__ or chain[-1].__context__, exc.Unsupported)
        and cause not in chain
    ):
        chain.append(cause)
    return chain


def _root_cause(error: Any) -> Any:
    return _chain(error)[-1]


def _conclude(attempt: Attempt, *, compiled: bool, error: Any = None) -> None:
    """Fill in the outcome of a finished attempt, using the most specific reason that Dynamo gave."""
    attempt.has_compiled = compiled
    attempt.has_crashed = error is not None and not isinstance(error, exc.Unsupported)
    attempt._translator = None
    if compiled and attempt._break is None:
        return
    if compiled:
        attempt.obstacle = Obstacle(attempt._break.reason, _sites(attempt._break.user_stack))
        # Prefer the last `Unsupported` error if it caused this break, since it has more detail.
        last = attempt._last_error
        if last is not None and attempt._break.reason in (*_VAGUE_REASONS, last.msg):
            error = last
    else:
        attempt.obstacle = attempt._skip
        attempt.fell_back = error is not None or attempt._skip is not None
    if error is not None:
        attempt.obstacle = _obstacle(_root_cause(error))
        attempt.under_context = next(
            (_obstacle(e) for e in reversed(_chain(error)) if _UNDER_CONTEXT in str(e)), None
        )
        if attempt.under_context is not None:
            attempt.gave_up_because = attempt.under_context.reason
        elif attempt.fell_back and attempt._had_open_context:
            # For a branch on a tensor, torch's message does not mention the context manager.
            attempt.under_context = attempt.obstacle
    if (obstacle := attempt.obstacle) and attempt._last_message.startswith(_BRANCH):
        if obstacle.reason.startswith("generic_jump") or _IN_A_LOOP in obstacle.reason:
            attempt.obstacle = obstacle._replace(reason=attempt._last_message)
    attempt._last_error = attempt._break = None
