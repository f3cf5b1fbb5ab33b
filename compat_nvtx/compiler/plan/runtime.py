"""What generated code calls. Code in the compile caches imports this module."""

import functools
import json
import threading
from collections.abc import Callable
from typing import Any

from ...internals import autograd
from ...internals.cuda_graphs import captures
from ...internals.fallbacks import give_up, or_give_up
from ...internals.flags import PROFILING
from ...internals.frames import call_unseen, never_compiled
from ...internals.profiler import profiler_flags
from ...listeners import stack
from ...listeners.nvtx import tool
from ...listeners.open_paths import current_pass
from ...listeners.recorder import recorder
from ...listeners.run import Run
from ...listeners.script import Script
from .frames import thread
from .plan import Plan
from .targets import Binder, Slots

_MAX_SCRIPTS = 256
_NO_SLOTS = Slots()

_scripts: dict[tuple["LoadedPlan", Slots], Script] = {}
_errors: dict[int, BaseException] = {}
tool.on_attaching.append(_scripts.clear)


class LoadedPlan:
    """Made once, where generated code is loaded."""

    __slots__ = ("_binder", "_plan", "_saves_frame")

    def __init__(self, *fields: Any) -> None:
        self._plan = plan = Plan(*fields)
        self._binder: Binder | None = None
        self._saves_frame = plan.has_backward and plan.enclosing is None
        tool.look()

    @never_compiled
    def begin(self) -> Run | None:
        """None while nobody listens."""
        frame = thread.frame
        if self._saves_frame and frame and (frame.values or frame.paths or stack.tracking.on):
            autograd.save_for_backward(frame)
        timed = recorder.on if frame is None or self._plan.backward else frame.is_timed
        if not (tool.attached or timed or profiler_flags[PROFILING] or captures or stack.tracking.tracers):
            return None
        plan = self._plan
        frame, backward_pass = autograd.saved_by_forward() if plan.backward else (frame, None)
        slots = call_unseen(frame.slots) if frame and (frame.values or frame.paths) else _NO_SLOTS
        if frame and frame.is_recomputed and not plan.backward:
            slots = slots._replace(is_recomputed=True)
        script = _scripts.get((self, slots)) or call_unseen(self._bind, slots, frame is None)
        if script is None:
            return None
        if frame is not None and plan.is_part:
            frame.runs += 1
        # Each run of a subgraph, such as a loop's body, makes calls of its own.
        return Run(script, timed, frame if plan.enclosing is None else None, backward_pass)

    def _bind(self, slots: Slots, is_lost: bool) -> Script | None:
        with or_give_up("running a plan"):
            self._binder = self._binder or Binder(self._plan)
            if is_lost and self._binder.has_slots:
                give_up("backward", "the forward call was not found", autograd.LOSS)
            if len(_scripts) >= _MAX_SCRIPTS:
                _scripts.clear()
            script = _scripts[self, slots] = self._binder.bind(slots)
            return script
        return None


@never_compiled
def has_listeners() -> bool:
    frame = thread.frame
    return bool(
        tool.attached or recorder.on or (frame and frame.is_timed) or profiler_flags[PROFILING] or captures
    )


def load_for_cpp(plan: str) -> Callable[[], Run | None]:
    fields = json.loads(bytes.fromhex(plan))
    return LoadedPlan(*(tuple(each) if type(each) is list else each for each in fields)).begin


def raise_after_the_call(error: BaseException) -> None:
    """C++ has met it in a call of ours, and cannot pass it on."""
    _errors[threading.get_ident()] = error


def unwinding(function: Callable[..., Any]) -> Callable[..., Any]:
    """Generated code that closes its ranges if a kernel raises, or Ctrl-C comes."""

    @functools.wraps(function)
    @never_compiled
    def call(*args: Any, **kwargs: Any) -> Any:
        entries, frame = stack.thread.stack, thread.frame
        step_in = None
        if frame is not None:
            frame.runs += 1
            frame.running += 1
            if frame.is_recomputed and (backward := call_unseen(current_pass)):
                step_in = call_unseen(backward.step_out_of_checkpoint)
        depth = len(entries)
        try:
            result = function(*args, **kwargs)
            if _errors and (error := _errors.pop(threading.get_ident(), None)):
                raise error
            return result
        except BaseException:
            call_unseen(_abandon, entries[depth:])
            raise
        finally:
            if frame is not None:
                frame.running -= 1
                if step_in is not None:
                    call_unseen(step_in)

    return call


def _abandon(entries: list[stack.Entry]) -> None:
    for owner, *_ in reversed(entries):
        if type(owner) is Run:
            owner.abandon()


def make_call_unwind(module: dict[str, Any]) -> None:
    if callable(module.get("call")):
        module["call"] = unwinding(module["call"])
    else:
        give_up("Inductor", "its code has no function `call`")
