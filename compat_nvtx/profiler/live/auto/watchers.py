"""Install the hooks that let ``run --auto`` see a script's models, data loaders and backward passes."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import Any, TypeVar

import torch

from ....compiler.backends import cuda_graphs
from ....compiler.dynamo import compile_time
from ....compiler.plan import module_ranges
from ....internals import autograd
from ....internals.flags import is_symbolic
from ....internals.modules import has_parameters, is_training, unwrapped
from ....internals.patches import Hook, around
from ....internals.skip_dynamo import call_without_dynamo, never_compiled, without_dynamo
from ....labels import Label
from ....listeners.device.captured import CapturedRanges, ReplayContext
from ....listeners.open_ranges.calls import Call, SplitCall, current, innermost
from ....listeners.open_ranges.registry import Listener, Priority, registry
from ....listeners.open_ranges.runs import Run
from ....util.weak import WeakTable
from .. import timer
from ..session import sessions
from ..step_log import Activity
from . import collectives, garbage, optimizers, training
from .every_model import annotate_every_model
from .loop import Loop
from .methods import method_around
from .model_names import name_of
from .wrapping import in_range

T = TypeVar("T")
_LOADING, _BACKWARD = Label("data loading"), Label("backward")


class _WatcherState(threading.local):
    is_in_a_model = is_in_a_loader = False
    started_loading: SplitCall | None = None


_thread = _WatcherState()
_models = WeakTable[torch.nn.Module, None]()


@without_dynamo
def _tell_the_loop(event: Callable[..., None], *arguments: object) -> None:
    """Send an event to the session's training loop tracker. The session of ``profile`` has none."""
    if (loop := sessions.current.loop) is not None:
        event(loop, *arguments)


def is_in_the_loop() -> bool:
    """Return whether this is the main thread, outside any backward pass or trace."""
    return threading.current_thread() is threading.main_thread() and _is_outermost()


def _is_outermost() -> bool:
    return not (autograd.is_in_a_backward_pass() or is_symbolic())


@never_compiled
def _load(loader: object, *_: object, **__: object) -> Hook:
    """Time a data loader's ``__iter__`` or ``__next__`` as "data loading"."""
    if _thread.is_in_a_loader or _thread.is_in_a_model or not call_without_dynamo(is_in_the_loop):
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
        _tell_the_loop(functools.partial(Loop.end_loading, is_used_up=True))
        raise
    finally:
        _thread.is_in_a_loader = False
        optimizers.step_in(interrupted)
    _tell_the_loop(functools.partial(Loop.end_loading, is_used_up=False))
    return None


@contextlib.contextmanager
def _backward(_: object) -> Iterator[None]:
    if not _is_outermost():
        yield
        return
    interrupted = optimizers.step_out()
    if is_in_the_loop() and not _thread.is_in_a_model:
        _tell_the_loop(Loop.begin_training)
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
        if call_without_dynamo(is_in_the_loop) and not _thread.is_in_a_model:
            _tell_the_loop(Loop.end_work)
        return None

    return hook


def _note_optimizer(made: object, *_: object, **__: object) -> Hook:
    yield  # the first optimizer imports Dynamo, which takes seconds and is no part of a step
    _tell_the_loop(Loop.expect, made)
    return None


def model_watcher(
    begin: Callable[[Any, tuple[Any, ...], dict[str, Any]], T | None], end: Callable[[T], None]
) -> Callable[..., Any]:
    """Return a watcher of module calls that calls ``begin`` and ``end`` around each outermost model.

    ``begin`` returns None if the module is no model, and otherwise the argument for ``end``.
    """

    @never_compiled
    def call_module(
        module: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if _thread.is_in_a_model or _thread.is_in_a_loader or (begun := begin(module, args, kwargs)) is None:
            return call(module, args, kwargs)
        try:
            _thread.is_in_a_model = True
            return call(module, args, kwargs)
        finally:
            _thread.is_in_a_model = False
            end(begun)

    return call_module


@without_dynamo
def _begin_model(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Call] | None:
    """Label a model's call and log its inputs. Return the suspended ranges, or None if it is not a model."""
    began, session = perf_counter_ns(), sessions.current
    if not is_in_the_loop() or (found := _model_in(module)) is None:
        return None
    (model, name), thread = found, current.thread
    overhead, paused = thread.overhead, session.disturbances.paused
    tensors = training.tensors_among([*args, *kwargs.values()])
    activity = _activity_of(model, name)
    pattern, sizes = session.shapes.note_call(model, name, tensors, is_evaluation=activity is not None)
    module_ranges.show_as(model, pattern.emitter)
    interrupted = optimizers.step_out()
    if (loop := session.loop) is not None:
        method = method_around(model) if loop.goes_by_models else None
        # The lap that may end here must not hold the hook's time so far.
        thread.overhead = overhead + perf_counter_ns() - began - (session.disturbances.paused - paused)
        if method is None:
            loop.begin_model(name, activity)
        else:
            loop.begin_model(method.code if method.is_new else None, activity)
    session.clock.part().add_inputs(name, sizes)
    thread.overhead = overhead + perf_counter_ns() - began - (session.disturbances.paused - paused)
    session.clock.leave_hook(began)
    return interrupted


@without_dynamo
def _end_model(interrupted: list[Call]) -> None:
    began, thread = perf_counter_ns(), current.thread
    overhead = thread.overhead
    if interrupted:
        optimizers.step_in(interrupted)
    if (loop := sessions.current.loop) is not None:
        loop.end_work()
    thread.overhead = overhead + perf_counter_ns() - began
    sessions.current.clock.leave_hook(began)


_call_module = model_watcher(_begin_model, _end_model)


def _model_in(module: torch.nn.Module) -> tuple[torch.nn.Module, str] | None:
    """Return the model that a module is or wraps, and its name, or None if it has no name or parameters."""
    if module in _models and (name := name_of(module)) is not None:  # `profile` takes its names back
        return module, name
    model: torch.nn.Module = unwrapped(module)
    module_ranges.emitter_of(model)  # this names the model on its first call
    if (name := name_of(model)) is None or not (model in _models or has_parameters(model)):
        return None
    _models[model] = None
    return model, name


def _activity_of(model: torch.nn.Module, name: str) -> Activity | None:
    if is_training(model):
        return None if torch.is_grad_enabled() else Activity(name, "no gradients")
    return Activity(name, "eval with gradients" if torch.is_grad_enabled() else "eval")


def _around_a_replay(
    graph: CapturedRanges, context: Callable[[], ReplayContext]
) -> Callable[[], None] | None:
    """Time the script's own CUDA graph replay as a model call, or as a step if it contains the optimizer."""
    loop = sessions.current.loop
    if loop is None or _thread.is_in_a_model or innermost() is not None or not is_in_the_loop():
        return None
    holds_a_step = any(path[-1].name == optimizers.NAME for path in graph.paths if len(path) == 1)
    loop.begin_model(graph, None)
    finish = timer.begin_replay(graph, context)

    def end() -> None:
        if finish is not None:
            finish()
        if holds_a_step:
            loop.end_replayed_step()
        else:
            loop.end_work()

    return end


def _take_collections(closing: Call | None = None) -> None:
    if (loop := sessions.current.loop) is None:
        garbage.unread.clear()
    else:
        loop.collections.take(closing)


class _CollectionListener(Listener):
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


@contextlib.contextmanager
def telling_calls_apart() -> Iterator[None]:
    """Give each pattern of a model's calls its own row inside the block, as ``--auto`` does for a job."""
    with contextlib.ExitStack() as undo:
        if _call_module not in module_ranges.watchers:
            undo.callback(module_ranges.show_as_annotated)
            undo.callback(module_ranges.watchers.remove, _call_module)
            module_ranges.watch_calls(_call_module)
        yield


def activate() -> None:
    """Install all of the hooks of ``run --auto``."""
    annotate_every_model(by_owner=True)
    sessions.of_the_process.find_steps()
    sessions.of_the_process.range_cost = timer.range_cost()
    cuda_graphs.replay_timers.insert(0, _around_a_replay)
    garbage.watch()
    registry.add(_CollectionListener())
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
