"""What generated code calls. Code in the compile caches imports this module."""

import functools
import json
import threading
from collections.abc import Callable
from typing import Any

from ...internals import autograd
from ...internals.fallbacks import give_up, or_give_up
from ...internals.unseen import call_unseen, never_compiled, unseen
from ...listeners.nvtx.events import tool
from ...listeners.open_ranges.audience import audience
from ...listeners.open_ranges.calls import calls_since, current_pass, next_order
from ...listeners.open_ranges.runs import Run
from ...listeners.open_ranges.scripts import Script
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
        """Begin a run of the function, unless nobody listens."""
        frame = thread.frame
        if self._saves_frame and frame and (frame.values or frame.routes or audience.could_listen()):
            autograd.save_for_backward(frame)
        listeners = audience.listeners(
            audience.is_timing if frame is None or self._plan.backward else frame.is_timed
        )
        if not listeners:
            return None
        plan = self._plan
        frame, backward_pass = autograd.saved_by_forward() if plan.backward else (frame, None)
        slots = call_unseen(frame.slots) if frame and (frame.values or frame.routes) else _NO_SLOTS
        if frame and frame.is_recomputed and not plan.backward:
            slots = slots._replace(is_recomputed=True)
        script = _scripts.get((self, slots)) or call_unseen(self._bind, slots, frame is None)
        if script is None:
            return None
        if frame is not None and plan.is_part:
            frame.runs += 1
        # Each run of a subgraph, such as a loop's body, makes calls of its own.
        return Run(script, listeners, frame if plan.enclosing is None else None, backward_pass)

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
    return bool(audience.listeners(audience.is_timing or (frame is not None and frame.is_timed)))


def load_for_cpp(plan: str) -> Callable[[], Run | None]:
    fields = json.loads(bytes.fromhex(plan))
    return LoadedPlan(*(tuple(each) if type(each) is list else each for each in fields)).begin


def raise_after_the_call(error: BaseException) -> None:
    """Keep an exception that generated C++ has met in a call of ours, and cannot pass on."""
    _errors[threading.get_ident()] = error


def unwinding(function: Callable[..., Any]) -> Callable[..., Any]:
    """Generated code that closes its ranges if a kernel raises, or Ctrl-C comes."""

    @functools.wraps(function)
    @never_compiled
    def call(*args: Any, **kwargs: Any) -> Any:
        frame, order = thread.frame, next_order()
        step_in = None
        if frame is not None:
            frame.runs += 1
            frame.running += 1
            if frame.is_recomputed and (backward := call_unseen(current_pass)):
                step_in = call_unseen(backward.step_out_of_checkpoint)
        try:
            result = function(*args, **kwargs)
            if _errors and (error := _errors.pop(threading.get_ident(), None)):
                raise error
            return result
        except BaseException:
            _abandon_runs_since(order)
            raise
        finally:
            if frame is not None:
                frame.running -= 1
                if step_in is not None:
                    call_unseen(step_in)

    return call


@unseen
def _abandon_runs_since(order: int) -> None:
    for call in reversed(calls_since(order)):
        if type(call) is Run:
            call.abandon()


def make_call_unwind(module: dict[str, Any]) -> None:
    if callable(module.get("call")):
        module["call"] = unwinding(module["call"])
    else:
        give_up("Inductor", "its code has no function `call`")
