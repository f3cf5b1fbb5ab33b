"""Install the hooks that let ``run --auto`` see a script's models, data loaders and backward passes."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ....compiler.dynamo import compile_time
from ....compiler.plan import module_ranges
from ....internals import autograd
from ....internals.flags import is_symbolic
from ....internals.modules import has_parameters, is_training, unwrapped
from ....internals.patches import Hook, around
from ....internals.skip_dynamo import call_without_dynamo, never_compiled, without_dynamo
from ....labels import Label
from ....listeners.nvtx.emitters import emitter_for_label
from ....listeners.open_ranges.calls import Call, SplitCall
from ....listeners.open_ranges.registry import Listener, Priority, registry
from ....listeners.open_ranges.runs import Run
from ..session import sessions
from . import collectives, garbage, optimizers, training
from .every_model import annotate_every_model
from .loop import Loop
from .methods import method_around
from .model_names import name_of
from .sizes import Sizes
from .wrapping import in_range

_LOADING, _BACKWARD = Label("data loading"), Label("backward")


class _WatcherState(threading.local):
    is_in_a_model = is_in_a_loader = False
    started_loading: SplitCall | None = None


_thread = _WatcherState()


@without_dynamo
def _tell_the_loop(event: Callable[..., None], *arguments: object) -> None:
    """Send an event to the session's training loop tracker. The session of ``profile`` has none."""
    if (loop := sessions.current.loop) is not None:
        event(loop, *arguments)


def _is_in_the_loop() -> bool:
    return threading.current_thread() is threading.main_thread() and _is_outermost()


def _is_outermost() -> bool:
    return not (autograd.is_in_a_backward_pass() or is_symbolic())


@never_compiled
def _load(loader: object, *_: object, **__: object) -> Hook:
    if _thread.is_in_a_loader or _thread.is_in_a_model or not call_without_dynamo(_is_in_the_loop):
        return None
    interrupted = optimizers.step_out()
    try:
        _tell_the_loop(Loop.begin_loading)
        # Starting the workers and waiting for their first batch are one call.
        pieces = _thread.started_loading or call_without_dynamo(SplitCall, registry.is_timing)
        _thread.started_loading = pieces if isinstance(loader, torch.utils.data.DataLoader) else None
        _thread.is_in_a_loader = True
        yield from in_range(_LOADING, pieces)
    except BaseException:
        _tell_the_loop(Loop.end_loader)
        raise
    finally:
        _thread.is_in_a_loader = False
        optimizers.step_in(interrupted)
    _tell_the_loop(Loop.end_work)
    return None


@contextlib.contextmanager
def _backward(_: object) -> Iterator[None]:
    if not _is_outermost():
        yield
        return
    interrupted = optimizers.step_out()
    try:
        yield from in_range(_BACKWARD)
    finally:
        optimizers.step_in(interrupted)
    _tell_the_loop(Loop.end_work)


def _other_work(label: Label) -> Callable[..., Hook]:
    def hook(*_: object, **__: object) -> Hook:
        if call_without_dynamo(is_symbolic):
            return None
        yield from in_range(label)
        if call_without_dynamo(_is_in_the_loop) and not _thread.is_in_a_model:
            _tell_the_loop(Loop.end_work)
        return None

    return hook


def _note_optimizer(made: object, *_: object, **__: object) -> None:
    _tell_the_loop(Loop.expect, made)


@never_compiled
def _call_module(module: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _thread.is_in_a_model or _thread.is_in_a_loader:
        return call(module, args, kwargs)
    if (model := call_without_dynamo(_model_of_the_loop, module)) is None:
        return call(module, args, kwargs)
    interrupted = optimizers.step_out()
    try:
        _tell_the_loop(_begin_model, model)
        sizes = call_without_dynamo(_name_the_call, model, args, kwargs)
        _thread.is_in_a_model = True
        result = call(module, args, kwargs)
        call_without_dynamo(sizes.end_call)
        return result
    finally:
        _thread.is_in_a_model = False
        optimizers.step_in(interrupted)
        _tell_the_loop(Loop.end_work)


def _begin_model(loop: Loop, model: torch.nn.Module) -> None:
    method = method_around(model) if loop.goes_by_models else None
    if method is None:
        loop.begin_model(model)
    elif method.is_new:
        loop.begin_model(method.code)


def _model_of_the_loop(module: torch.nn.Module) -> torch.nn.Module | None:
    model: torch.nn.Module = unwrapped(module)
    module_ranges.emitter_of(model)  # this names the model on its first call
    if _is_in_the_loop() and name_of(model) is not None and has_parameters(model):
        return model
    return None


def _name_the_call(model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sizes:
    """Label the model's range by its input shape and by whether it is training or evaluating."""
    shape = training.first_shape([*args, *kwargs.values()]) or ()
    is_evaluation = not (is_training(model) and torch.is_grad_enabled())
    shapes, clock = sessions.current.shapes, sessions.current.clock
    name = str(name_of(model))
    shapes.note_model(name, model)
    label = shapes.label_of_call(name, shape, clock.step, is_evaluation=is_evaluation)
    if is_evaluation and label.shown_name in shapes.of_evaluations():
        clock.note_an_evaluation()
    module_ranges.show_as(model, emitter_for_label(label))
    return shapes.sizes[label.shown_name]


def _take_collections(closing: Call | None = None) -> None:
    if (loop := sessions.current.loop) is None:
        garbage.unread.clear()
    else:
        loop.gaps.take_collections(closing)


class _CollectionCounter(Listener):
    """This listener subtracts garbage collections from a call just before the timer counts the call."""

    priority = Priority.AFTER_TIMER

    def is_listening(self, is_timed: bool) -> bool:
        return is_timed

    def close(self, call: Call) -> None:
        if garbage.unread:
            _take_collections(call)

    def follow(self, run: Run) -> None:
        run.at_end.append(functools.partial(self.close, run))


def _at_compilation(begins: bool) -> None:
    """Drop the garbage collections that happen during a compilation, since they count as compile time."""
    if begins:
        _take_collections()
    else:
        garbage.unread.clear()


def activate() -> None:
    """Install all of the hooks of ``run --auto``."""
    annotate_every_model(by_owner=True)
    sessions.of_the_process.find_steps()
    garbage.watch()
    registry.add(_CollectionCounter())
    compile_time.watchers.append(_at_compilation)
    module_ranges.watch_calls(_call_module)
    optimizers.watch()
    autograd.wrap_each_pass(_backward, outermost=True)
    hooks: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(training.LOADING, _load),
        **{target: _other_work(Label(name)) for target, name in training.OTHER_WORK.items()},
        training.NEW_OPTIMIZER: _note_optimizer,
        training.SCALED_STEP: optimizers.around_a_scaled_step,
        **collectives.hooks(),
    }
    for target, hook in hooks.items():
        around(
            target,
            purpose="give --auto a row",
            cause="torch has no hook around loading, clipping, saving, collectives or a skipped optimizer",
            stage="--auto",
            loss="a row of --auto will be missing",
        )(hook).install()
        training.keep_scriptable(target)
