"""Put a range around ``optimizer.step()``, excluding any model that runs inside it, as under Lightning."""

import functools
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.optim import optimizer

from ....compiler.dynamo.handoff import hand_off_live
from ....internals.patches import Hook
from ....internals.skip_dynamo import call_without_dynamo, never_compiled, without_dynamo
from ....listeners.open_ranges import paired
from ....listeners.open_ranges.calls import Call, current, open_calls
from ....ranges import range_pop, range_push
from ..session import sessions
from . import training

NAME = "optimizer"
_OURS = 0x6E767478
"""This category distinguishes our range from a user's range with the same name."""


def _open_range() -> Call | None:
    call = paired.last_pushed()
    return call if call is not None and call.emitter.label.category == _OURS else None


@without_dynamo
def step_out() -> list[Call]:
    """Suspend the optimizer's ranges if they are innermost, and return them for ``step_in``."""
    interrupted: list[Call] = []
    while current.thread.pushed and (call := _open_range()) is not None:
        if not training.is_in_an_optimizers_step():  # it has raised
            paired.pop()
        elif call is next(open_calls(), None):
            paired.take_pushed()
            call.suspend()
            interrupted.append(call)
        else:
            break
    return interrupted


@without_dynamo
def step_in(interrupted: list[Call]) -> None:
    """Resume the optimizer ranges that ``step_out`` suspended."""
    for call in reversed(interrupted):
        call.open()
        call.thread.pushed[call] = None


@never_compiled
def _before_step(stepping: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Open the optimizer's range, and exclude the closure from it if no user code would see the wrapper."""
    if not is_dynamo_compiling() and (loop := sessions.current.loop):
        call_without_dynamo(loop.begin_training)
    range_push(NAME, category=_OURS)
    if is_dynamo_compiling():
        return None
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if not callable(closure) or not call_without_dynamo(training.only_torch_sees_the_closure, stepping):
        return None
    outside = functools.partial(_call_outside, closure)
    if len(args) > 1:
        return (args[0], outside, *args[2:]), kwargs
    return args, {**kwargs, "closure": outside}


@never_compiled
def _call_outside(closure: Callable[[], Any]) -> Any:
    interrupted = step_out()
    try:
        return closure()
    finally:
        step_in(interrupted)


@never_compiled
def _after_step(stepped: object, *_: object) -> None:
    range_pop()
    if is_dynamo_compiling():
        hand_off_live("defer", _stepped, (stepped,), {})
    else:
        _stepped(stepped)


@never_compiled
def _stepped(stepped: object) -> None:
    # The step of a base class, or of a wrapped optimizer, ends inside another one.
    if call_without_dynamo(_open_range) is None and (loop := sessions.current.loop):
        call_without_dynamo(loop.end_optimizer, stepped)


def around_a_scaled_step(scaler: object, optimizer: object, *_: object, **__: object) -> Hook:
    """Count the optimizer step even when ``GradScaler`` skips it because a gradient overflowed."""
    loop = sessions.current.loop
    turns = 0 if loop is None else loop.optimizers_turns
    yield
    if loop is not None and loop.optimizers_turns == turns:
        _stepped(optimizer)
    return None


def watch() -> None:
    optimizer.register_optimizer_step_pre_hook(_before_step)
    optimizer.register_optimizer_step_post_hook(_after_step)
