"""The hooks through which ``run --auto`` sees a script's models, loaders, optimizers and collectives."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from ...compiler.dynamo import compile_time
from ...compiler.plan import module_ranges
from ...internals import autograd, training
from ...internals.flags import is_symbolic
from ...internals.patches import Hook, around
from ...internals.unseen import call_unseen, never_compiled, unseen
from ...labels import COLLECTIVE
from ...listeners.nvtx.emitters import emitter_for_name
from ...listeners.open_ranges.audience import Listener, audience
from ...listeners.open_ranges.calls import Call, Pieces
from ...listeners.open_ranges.runs import Run
from ...ranges.every_model import annotate_every_model
from ...ranges.model_names import name_of
from . import garbage, optimizers
from .kinds import name_of_call
from .steps import steps

_MAX_WORKS = 1024


class _Thread(threading.local):
    in_model = in_loader = in_collective = False
    started: Pieces | None = None


_thread = _Thread()
_works: dict[Hashable, tuple[str, Pieces]] = {}


@unseen
def _call_of(name: str, pieces: Pieces | None) -> Call:
    return Call(emitter_for_name(name), pieces)


@never_compiled
def _in_range(name: str, pieces: Pieces | None = None) -> Hook:
    call = _call_of(name, pieces)
    try:
        call.open()
        result = yield
        call.close()
    except BaseException:
        call.abandon()
        raise
    return result  # type: ignore[no-any-return]


def _is_the_loop() -> bool:
    return threading.current_thread() is threading.main_thread() and _is_outermost()


def _is_outermost() -> bool:
    return not (autograd.is_in_a_backward_pass() or is_symbolic())


@never_compiled
def _load(loader: object, *_: object, **__: object) -> Hook:
    if _thread.in_loader or _thread.in_model or not call_unseen(_is_the_loop):
        return None
    interrupted = optimizers.step_out()
    try:
        call_unseen(steps.begin_work, None)
        # Starting the workers and waiting for their first batch are one call.
        pieces = _thread.started or call_unseen(Pieces, audience.is_timing)
        _thread.started = pieces if isinstance(loader, torch.utils.data.DataLoader) else None
        _thread.in_loader = True
        yield from _in_range("data loading", pieces)
    except BaseException:
        call_unseen(steps.end_loader)
        raise
    finally:
        _thread.in_loader = False
        optimizers.step_in(interrupted)
    call_unseen(steps.clock.count_so_far)
    return None


@contextlib.contextmanager
def _backward(_: object) -> Iterator[None]:
    if not _is_outermost():
        yield
        return
    interrupted = optimizers.step_out()
    try:
        yield from _in_range("backward")
    finally:
        optimizers.step_in(interrupted)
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
def _call_module(module: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _thread.in_model or _thread.in_loader or (model := call_unseen(_model_of_the_loop, module)) is None:
        return call(module, *args, **kwargs)
    interrupted = optimizers.step_out()
    try:
        call_unseen(_begin_model, model, args, kwargs)
        _thread.in_model = True
        return call(module, *args, **kwargs)
    finally:
        _thread.in_model = False
        optimizers.step_in(interrupted)
        call_unseen(steps.clock.count_so_far)


def _model_of_the_loop(module: torch.nn.Module) -> torch.nn.Module | None:
    model: torch.nn.Module = training.unwrapped(module)
    module_ranges.emitter_of(model)  # which names it, at its first call
    if _is_the_loop() and name_of(model) is not None and training.has_parameters(model):
        return model
    return None


def _begin_model(model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    steps.begin_work(id(model))
    shape = training.first_shape([*args, *kwargs.values()])
    is_evaluation = not (training.is_training(model) and torch.is_grad_enabled())
    name = name_of_call(str(name_of(model)), shape, is_evaluation=is_evaluation)
    module_ranges.show_as(model, emitter_for_name(name))


class _CollectionCounter(Listener):
    """Takes garbage collections out of a call just before the timer counts that."""

    def is_listening(self, is_timed: bool) -> bool:
        return is_timed

    def close(self, call: Call) -> None:
        if garbage.unread:
            steps.clock.take_collections(call)

    def follow(self, run: Run) -> None:
        run.at_end.append(functools.partial(self.close, run))


def _at_compilation(begins: bool) -> None:
    """The collections during a compilation are part of its time."""
    if begins:
        steps.clock.take_collections()
    else:
        garbage.unread.clear()


def activate() -> None:
    annotate_every_model(by_owner=True)
    steps.activate()
    garbage.watch()
    audience.add_last(_CollectionCounter())
    compile_time.watchers.append(_at_compilation)
    module_ranges.watch_calls(_call_module)
    optimizers.watch()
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
