"""Watch Dynamo without changing what it does, and describe each frame in the same terms on every release."""

import contextlib
import dataclasses
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch._dynamo import convert_frame, eval_frame, exc

from ...errors import describe
from ...internals.patches import Hook, Instead, Patch, temporarily
from ...internals.unseen import call_unseen, never_compiled
from ..plan import tags
from .eager_ops import EagerOpCounter
from .hooks import watch

_NOTHING_TO_COMPILE = re.compile("no content in function|no ops", re.IGNORECASE)
_UNDER_CONTEXT = "under GenericContextWrappingVariable"
# Dynamo restarts with these in place of the real reason.
_VAGUE_REASONS = ("step_unsupported", "store_attr")
# For a branch on a tensor it only logs the real one.
_BRANCH = "Data-dependent branching"


class Site(NamedTuple):
    filename: str
    lineno: int


class Obstacle(NamedTuple):
    reason: str
    stack: list[Site]
    """The traced calls, outermost first."""


@dataclasses.dataclass
class Attempt:
    """One try at compiling one frame."""

    code: CodeType
    locals: Mapping[str, Any]
    callers: list[Site]
    """The running frames inside the compiled call, outermost first."""
    namespaces: dict[str, dict[str, Any]]
    """The globals of each file that was running or traced."""
    traced: dict[CodeType, None] = dataclasses.field(default_factory=dict)
    """In the order of their first calls."""
    obstacle: Obstacle | None = None
    fell_back: bool = False
    under_context: Obstacle | None = None
    """Set if an open context manager turned a graph break into a fallback."""
    failed_guard: str | None = None
    _last_error: Any = None
    _last_message: str = ""
    _break: Any = None
    _skip: Obstacle | None = None


class Watcher:
    def __init__(
        self, on_attempt: Callable[[Attempt], None], on_call_end: Callable[[], None] = lambda: None
    ) -> None:
        self.ops_per_graph: list[int] = []
        self.calls = 0
        self.graphs_in_first_call = 0
        self._on_attempt, self._on_call_end = on_attempt, on_call_end
        self._attempts: list[Attempt] = []
        self._counter = EagerOpCounter()
        self._most_eager_ops: dict[object, int] = {}
        self._in_call = threading.Lock()
        self._active = False
        self._patches: list[Patch] = []
        self._failure: str | None = None

    @property
    def eager_ops(self) -> int | None:
        """Of each compiled function's worst call, so that the number of steps does not matter."""
        return None if self._counter.unknown_because else sum(self._most_eager_ops.values())

    @property
    def eager_ops_unknown_because(self) -> str | None:
        return self._counter.unknown_because

    def failure(self) -> str | None:
        """Why what it saw cannot be trusted."""
        failed = (patch.target for patch in self._patches if patch.failures)
        return self._failure or next((f"{each} is not as expected" for each in failed), None)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        reasons = next(
            name for name in vars(convert_frame) if name.startswith("get_and_maybe_log_recompilation_reason")
        )
        hooks: dict[str, Callable[..., Any]] = {
            "convert_frame:_compile": self._compile,
            f"convert_frame:{reasons}": self._recompile_reasons,
            "symbolic_convert:InstructionTranslatorBase.__init__": self._translate,
            "exc:Unsupported.__init__": self._unsupported,
            "exc:SkipFrame.__init__": self._skip_frame,
            "output_graph:OutputGraph.compile_subgraph": self._compile_subgraph,
            "output_graph:OutputGraph.call_user_compiler": self._call_user_compiler,
            "eval_frame:OptimizeContext.__init__": self._new_compiled_function,
        }
        if hasattr(exc, "format_graph_break_message"):  # from 2.7, with the hints
            hooks["exc:format_graph_break_message"] = self._message
        self._patches = [watch(f"torch._dynamo.{target}", hook) for target, hook in hooks.items()]
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._counter.installed())
            stack.enter_context(temporarily(*self._patches))
            self._active = True
            stack.callback(setattr, self, "_active", False)
            yield

    def _new_compiled_function(self, context: Any, /, *_: object, **__: object) -> Hook:
        yield
        identity = object()

        @never_compiled
        def nothing() -> None:
            pass

        @never_compiled
        def leave() -> None:
            call_unseen(self._end_call, identity)

        @never_compiled
        def enter() -> Callable[[], None]:
            if not (self._active and self._in_call.acquire(blocking=False)):  # nested, or another thread's
                return nothing
            call_unseen(self._counter.start)
            return leave

        # Last, so that the others have cleaned up when `on_call_end` stops the program.
        context.enter_exit_hooks.append(enter)
        return None

    def _end_call(self, identity: object) -> None:
        try:
            self._most_eager_ops[identity] = max(self._counter.stop(), self._most_eager_ops.get(identity, 0))
        except Exception as error:  # here, it would pass for the model's
            self._failure = self._failure or f"eager ops could not be counted: {describe(error)}"
        self.calls += 1
        if self.calls == 1:
            self.graphs_in_first_call = len(self.ops_per_graph)
        self._in_call.release()
        self._on_call_end()

    def _compile(self, code: CodeType, names: Any, local_names: Any, /, *_: object, **__: object) -> Hook:
        attempt = Attempt(code, local_names, [], {code.co_filename: names})
        _note_callers(attempt)
        self._attempts.append(attempt)
        with self._counter.paused():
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
            self._attempts[-1].namespaces.setdefault(tx.f_code.co_filename, tx.f_globals)
        return None

    def _unsupported(self, error: Any, /, *_: object, **__: object) -> None:
        if self._attempts:
            self._attempts[-1]._last_error = error

    def _message(self, *_: object, **__: object) -> Hook:
        message = yield
        if self._attempts:
            self._attempts[-1]._last_message = str(message)
        return None

    def _skip_frame(self, error: Any, /, *_: object, **__: object) -> Hook:
        yield
        if self._attempts and not _NOTHING_TO_COMPILE.search(str(error)):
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

    def _call_user_compiler(self, output: Any, gm: Any, *_: object, **__: object) -> Hook:
        ops = sum(node.op.startswith("call_") for node in tags.nodes_of(gm))
        compiled = yield
        self.ops_per_graph.append(ops)
        if output.export:
            return None

        def run(*args: Any, **kwargs: Any) -> Any:
            with self._counter.paused():
                return compiled(*args, **kwargs)

        return Instead(run)


def _note_callers(attempt: Attempt) -> None:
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
    if compiled and attempt._break is None:
        return
    if compiled:
        attempt.obstacle = Obstacle(attempt._break.reason, _sites(attempt._break.user_stack))
        # The error has more to tell, if it is the one that caused this break.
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
    if (obstacle := attempt.obstacle) and attempt._last_message.startswith(_BRANCH):
        if obstacle.reason.startswith("generic_jump"):
            attempt.obstacle = obstacle._replace(reason=attempt._last_message)
        elif "for/while loop" in obstacle.reason and "Hint:" not in obstacle.reason:
            attempt.obstacle = obstacle._replace(reason=f"{obstacle.reason}\n{attempt._last_message}")
    attempt._last_error = attempt._break = None
