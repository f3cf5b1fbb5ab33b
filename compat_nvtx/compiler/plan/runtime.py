"""The runtime that generated code calls. Code in the compile caches imports this module by name."""

import functools
import json
import threading
from collections.abc import Callable
from typing import Any

from ...internals import autograd
from ...internals.fallbacks import warn_of_lost_feature, warning_on_failure
from ...internals.skip_dynamo import call_without_dynamo, never_compiled, without_dynamo
from ...listeners.device import captures
from ...listeners.nvtx.events import tool
from ...listeners.open_ranges.calls import calls_since, current_pass, next_order, open_calls
from ...listeners.open_ranges.registry import Listener, registry
from ...listeners.open_ranges.runs import Run, RunsFrame
from ...listeners.open_ranges.scripts import Script
from . import compiled_passes, tags
from .frames import Frame, thread
from .outcome import cannot_follow, warn_missing
from .plan import Plan
from .sharing import REGION
from .split import SplitGraph
from .targets import Binder, Slots

_MAX_SCRIPTS = 1024
_NO_SLOTS = Slots()

_scripts: dict[tuple["LoadedPlan", Slots], Script] = {}
_errors: dict[int, BaseException] = {}
tool.on_attaching.append(_scripts.clear)


class LoadedPlan:
    """The runtime form of a ``Plan``: the boundaries in generated code where ranges open and close.

    The generated function calls ``begin`` each time it starts. If a listener is active, ``begin`` binds the
    plan to this call's range names and returns a ``Run``, which the function advances at each boundary.
    """

    __slots__ = ("_binder", "_plan", "_saves_frame")

    def __init__(self, *fields: Any) -> None:
        self._plan = plan = Plan(*fields)
        self._binder: Binder | None = None
        self._saves_frame = plan.has_backward and plan.enclosing is None
        tool.look()

    @never_compiled
    def begin(self) -> Run | None:
        """Return a ``Run`` for this execution of the function, or None if no listener is active."""
        frame = thread.frame
        if self._saves_frame and frame and (frame.values or frame.routes or registry.could_listen()):
            autograd.save_for_backward(frame)
        plan = self._plan
        if plan.shared and plan.enclosing is not None:
            return self._begin_in_caller() if registry.could_listen() else None
        call = None
        # Identical pieces of a split graph can be told apart only by the order in which they run, so count
        # them even while no listener is active.
        if plan.shared > REGION and frame:
            frame.split = frame.split or SplitGraph()
            call = frame.split.call(plan)
        listeners = registry.listeners(
            registry.is_timing if frame is None or plan.backward else frame.is_timed
        )
        if not listeners:
            return None
        frame, backward_pass = autograd.saved_by_forward() if plan.backward else (frame, None)
        slots = call_without_dynamo(frame.slots) if frame and (frame.values or frame.routes) else _NO_SLOTS
        if captures.in_progress and call_without_dynamo(captures.current_capture) is not None:
            slots = slots._replace(is_captured=True)
        if frame and frame.is_recomputed and not plan.backward:
            slots = slots._replace(is_recomputed=True)
        if plan.shared:
            slots, frame = self._with_arguments(slots, frame, call)
        if frame is not None and plan.is_part:
            frame.runs += 1
        # A subgraph gets no frame, so that each iteration of a loop counts as a new call of its ranges.
        return self._run(
            slots, listeners, frame if plan.enclosing is None else None, backward_pass, not frame
        )

    @without_dynamo
    def _with_arguments(
        self, slots: Slots, frame: Frame | None, call: str | None
    ) -> tuple[Slots, Frame | None]:
        """Return the slots and frame for shared code, with this call's arguments filled in.

        ``call`` holds the arguments for a piece of a split graph. Under compiled autograd, the running
        backward pass supplies both the arguments and the frame.
        """
        if call is not None:
            return slots._replace(call=call), frame
        with warning_on_failure("running a plan"):
            if self._plan.shared < 0 and (running := compiled_passes.running()):
                return running.with_arguments(slots, self._plan.shared), running.frame
        warn_missing("the backend does not run shared code in the call that knows its names")
        return slots, frame

    @without_dynamo
    def _begin_in_caller(self) -> Run | None:
        """Start a run of a subgraph that has parameters, taking its range names from the calling ``Run``.

        The subgraph is a ``nested_compile_region``, or a branch or loop body inside shared code.
        """
        caller, call = next((each for each in open_calls() if type(each) is Run), None), None
        if caller is not None:
            calling, slots, listeners = caller.origin
            if self._plan.enclosing != tags.OUTSIDE:
                return self._run(slots, listeners, None, caller.backward_pass)
            with warning_on_failure("running a plan"):
                call = calling._binder.call_at(caller.last_boundary(), slots)
        if caller is None or call is None:
            if has_listeners():
                cannot_follow("a shared region is called by code that does not know its ranges")
            return None
        if isinstance(caller.frame, Frame):
            caller.frame.runs += 1
        return self._run(slots._replace(call=call), listeners, caller.frame, caller.backward_pass)

    @never_compiled
    def _run(
        self,
        slots: Slots,
        listeners: tuple[Listener, ...],
        frame: RunsFrame | None,
        backward_pass: int | None,
        is_lost: bool = False,
    ) -> Run | None:
        script = _scripts.get((self, slots)) or call_without_dynamo(self._bind, slots, is_lost)
        if script is None:
            return None
        run = Run(script, listeners, frame, backward_pass)
        run.origin = self, slots, listeners
        return run

    def _bind(self, slots: Slots, is_lost: bool) -> Script | None:
        """Build and cache the ``Script`` for ``slots``. ``is_lost`` means that the run has no ``Frame``."""
        with warning_on_failure("running a plan"):
            self._binder = self._binder or Binder(self._plan)
            if is_lost and self._binder.has_slots:
                warn_of_lost_feature("backward", "the forward call was not found", autograd.LOSS)
            if len(_scripts) >= _MAX_SCRIPTS:
                _scripts.clear()
            script = _scripts[self, slots] = self._binder.bind(slots)
            return script
        return None


@never_compiled
def has_listeners() -> bool:
    frame = thread.frame
    return bool(registry.listeners(registry.is_timing or (frame is not None and frame.is_timed)))


def load_for_cpp(plan: str) -> Callable[[], Run | None]:
    """Decode a plan that is embedded in generated C++, and return its ``begin`` method."""
    fields = json.loads(bytes.fromhex(plan))
    return LoadedPlan(*(tuple(each) if type(each) is list else each for each in fields)).begin


def raise_after_the_call(error: BaseException) -> None:
    """Save an exception that generated C++ cannot propagate, so that ``unwinding`` raises it later."""
    _errors[threading.get_ident()] = error


def unwinding(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a generated function so that its ranges close if a kernel raises or Ctrl-C is pressed.

    The wrapper also counts the function's runs in the current frame.
    """

    @functools.wraps(function)
    @never_compiled
    def call(*args: Any, **kwargs: Any) -> Any:
        frame, step_in = thread.frame, None
        outer_piece = frame.split.before_function() if frame and frame.split else None
        order = next_order()
        if frame is not None:
            frame.runs += 1
            frame.running += 1
            if frame.is_recomputed and (backward := call_without_dynamo(current_pass)):
                step_in = call_without_dynamo(backward.step_out_of_checkpoint)
        try:
            result = function(*args, **kwargs)
            if _errors and (error := _errors.pop(threading.get_ident(), None)):
                raise error
        except BaseException:
            if frame and frame.split:
                frame.split.before_function()
            _abandon_runs_since(order)
            raise
        finally:
            if frame is not None:
                frame.running -= 1
                if step_in is not None:
                    call_without_dynamo(step_in)
        if (
            frame
            and frame.split
            and (following := frame.split.after_function(outer_piece))
            and has_listeners()
        ):
            frame.split.open_between(following, call_without_dynamo(frame.slots), frame.pieces)
        return result

    return call


@without_dynamo
def _abandon_runs_since(order: int) -> None:
    for call in reversed(calls_since(order)):
        if type(call) is Run:
            call.abandon()


def make_call_unwind(module: dict[str, Any]) -> None:
    """Apply ``unwinding`` to the function ``call`` in the globals of a module that Inductor generated."""
    if callable(module.get("call")):
        module["call"] = unwinding(module["call"])
    else:
        warn_of_lost_feature("Inductor", "its code has no function `call`")
