"""The hooks through which ``run --auto`` sees a script's models, loaders, optimizers and collectives."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim import optimizer

from ...compiler.dynamo.handoff import hand_off_live
from ...compiler.plan import module_ranges
from ...internals import autograd, training
from ...internals.flags import is_symbolic
from ...internals.patches import Hook, around
from ...internals.unseen import call_unseen, never_compiled, unseen
from ...labels import COLLECTIVE
from ...listeners.nvtx.emitters import emitter_for_name
from ...listeners.open_ranges import paired
from ...listeners.open_ranges.audience import audience
from ...listeners.open_ranges.calls import Call, Pieces
from ...ranges import range_pop, range_push
from ...ranges.every_model import annotate_every_model
from ...ranges.model_names import name_of
from . import garbage
from .kinds import name_of_call
from .steps import steps

_MAX_WORKS = 1024
_OPTIMIZER = "optimizer"
_OURS = 0x6E767478
"""The category by which our range differs from a script's own of that name."""


class _Thread(threading.local):
    in_model = in_loader = in_collective = False
    started: Pieces | None = None


_thread = _Thread()
_works: dict[Hashable, tuple[str, Pieces]] = {}


@unseen
def _opened(name: str, pieces: Pieces | None) -> Call:
    call = Call(emitter_for_name(name), pieces)
    call.open()
    return call


@never_compiled
def _in_range(name: str, pieces: Pieces | None = None) -> Hook:
    call = _opened(name, pieces)
    try:
        result = yield
    finally:
        call.close()
    return result  # type: ignore[no-any-return]


def _is_the_loop() -> bool:
    return threading.current_thread() is threading.main_thread() and _is_outermost()


def _is_outermost() -> bool:
    return not (autograd.is_in_a_backward_pass() or is_symbolic())


def _is_in_optimizer() -> bool:
    call = paired.last_pushed()
    return call is not None and call.emitter.label.category == _OURS


def _begin(model: object = None) -> None:
    if _is_in_optimizer():  # its step has raised
        paired.pop()
    steps.begin_work(model)


@never_compiled
def _load(loader: object, *_: object, **__: object) -> Hook:
    if _thread.in_loader or _thread.in_model or not call_unseen(_is_the_loop):
        return None
    call_unseen(_begin)
    # Starting the workers and waiting for their first batch are one call.
    pieces, _thread.in_loader = _thread.started or call_unseen(Pieces, audience.is_timing), True
    _thread.started = pieces if isinstance(loader, torch.utils.data.DataLoader) else None
    try:
        yield from _in_range("data loading", pieces)
    except BaseException:
        call_unseen(steps.end_loader)
        raise
    finally:
        _thread.in_loader = False
    call_unseen(steps.clock.count_so_far)
    return None


@contextlib.contextmanager
def _backward(_: object) -> Iterator[None]:
    if not _is_outermost():
        yield
        return
    yield from _in_range("backward")
    steps.clock.count_so_far()


@never_compiled
def _in_collective(name: str, pieces: Pieces | None) -> Hook:
    _thread.in_collective = True
    try:
        return (yield from _in_range(name, pieces))
    finally:
        _thread.in_collective = False


@never_compiled
def _has_no_row() -> bool:
    """A mode or a tensor's subclass calls an op again from inside it, and tracing it is no call."""
    return _thread.in_collective or call_unseen(is_symbolic)


def _collective(name: str) -> Callable[..., Hook]:
    def hook(*_: object, **__: object) -> Hook:
        if _has_no_row():
            return None
        pieces = call_unseen(Pieces, audience.is_timing)
        work = yield from _in_collective(COLLECTIVE + name, pieces)
        if len(_works) >= _MAX_WORKS:
            _works.clear()
        _works.update(dict.fromkeys(call_unseen(training.awaited_by, work), (COLLECTIVE + name, pieces)))
        return None

    return hook


def _wait(work: object, *_: object, **__: object) -> Hook:
    if _has_no_row():
        return None
    found = None
    for key in call_unseen(training.awaited_by, work):
        found = _works.pop(key, found)
    yield from _in_collective(*found or (f"{COLLECTIVE}wait", None))
    return None


def _row(name: str) -> Callable[..., Hook]:
    def hook(*_: object, **__: object) -> Hook:
        if call_unseen(is_symbolic):
            return None
        yield from _in_range(name)
        if call_unseen(_is_the_loop) and not _thread.in_model:
            call_unseen(steps.clock.count_so_far)
        return None

    return hook


def _note_optimizer(made: object, *_: object, **__: object) -> None:
    call_unseen(steps.expect, made)


@never_compiled
def _before_step(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    range_push(_OPTIMIZER, category=_OURS)
    if is_dynamo_compiling():
        return None
    # Lightning and L-BFGS pass the forward and backward passes as a closure, which is no work of theirs.
    if callable(kwargs.get("closure")):
        return args, {**kwargs, "closure": _outside_of_optimizer(kwargs["closure"])}
    return (
        ((args[0], _outside_of_optimizer(args[1]), *args[2:]), kwargs)
        if args[1:] and callable(args[1])
        else None
    )


def _outside_of_optimizer(closure: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(closure, updated=())
    @never_compiled
    def outside(*args: Any, **kwargs: Any) -> Any:
        if (call := call_unseen(paired.take_pushed)) is None:
            return closure(*args, **kwargs)
        call_unseen(call.suspend)
        try:
            return closure(*args, **kwargs)
        finally:
            call.open()
            call.thread.pushed[call] = None

    return outside


@never_compiled
def _after_step(stepped: object, *_: object) -> None:
    range_pop()
    if is_dynamo_compiling():
        hand_off_live("defer", _stepped, (stepped,), {})
    else:
        _stepped(stepped)


@never_compiled
def _stepped(stepped: object) -> None:
    if not call_unseen(_is_in_optimizer):  # as is the step of a base class, or of a wrapped optimizer
        call_unseen(steps.end_optimizer, stepped)


@never_compiled
def _call_module(module: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _thread.in_model or _thread.in_loader or not call_unseen(_begin_model, module, args, kwargs):
        return call(module, *args, **kwargs)
    _thread.in_model = True
    try:
        return call(module, *args, **kwargs)
    finally:
        _thread.in_model = False
        call_unseen(steps.clock.count_so_far)


def _begin_model(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    model = training.unwrapped(module)
    module_ranges.emitter_of(model)  # which names it, at its first call
    if not _is_the_loop() or (name := name_of(model)) is None or next(model.parameters(), None) is None:
        return False
    _begin(id(model))
    first = next((each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)), None)
    shape = None if first is None or first.is_nested else first.shape
    is_evaluation = not (model.training and torch.is_grad_enabled())
    module_ranges.show_as(model, emitter_for_name(name_of_call(name, shape, is_evaluation=is_evaluation)))
    return True


def activate() -> None:
    annotate_every_model(by_owner=True)
    steps.activate()
    garbage.activate()
    module_ranges.watch_calls(_call_module)
    optimizer.register_optimizer_step_pre_hook(_before_step)
    optimizer.register_optimizer_step_post_hook(_after_step)
    autograd.around_each_pass.insert(0, _backward)
    hooks: dict[str, Callable[..., Any]] = dict.fromkeys(training.LOADING, _load)
    hooks |= {target: _row(name) for target, name in training.OTHER_WORK.items()}
    hooks |= {training.NEW_OPTIMIZER: _note_optimizer}
    hooks |= {target: _wait if name is None else _collective(name) for target, name in training.collectives()}
    for target, hook in hooks.items():
        around(
            target,
            purpose="give --auto a row",
            cause="torch has no hook around loading, clipping, saving, a new optimizer or a collective",
            stage="--auto",
            loss="a row of --auto will be missing",
        )(hook).install()
        training.keep_scriptable(target)
