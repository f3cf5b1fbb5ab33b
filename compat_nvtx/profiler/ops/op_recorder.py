"""Record ops with their shapes, allocations and our own marks, for the costs of a profiled step."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ...environment import TORCH
from ...internals import kineto, profiler
from ...internals.cuda import has_started
from ...internals.fallbacks import warning_on_failure
from ...internals.patches import around
from ...util.signals import builtin_callback
from ...util.weak import WeakTable
from .op_results import HELD_MARK, MARK, WHOLE, KinetoResults

LOSS = "costs cannot be measured"
CALLERS_OF_OPS = ("torch._dynamo.eval_frame", "torch._ops", "torch.autograd.function", "torch.autograd.graph")
"""While a frame of these modules runs, an event may be open, and so the recording must not stop."""
TRANSFORMS = ("torch._functorch.vmap", "torch._functorch.eager_transforms", "torch._vmap_internals")
"""These modules wrap tensors. A wrapper that the profiler has seen keeps its tensor alive until it stops."""
_bindings: Any = torch._C._profiler
_Profile: Any = torch.autograd.profiler.profile
_undoing: list[Callable[[], object]] = []
_ERRORS_ONLY = 2
_whole: list[Any] = []
"""This holds the mark around a recording. Outside any event, torch drops GPU allocations and frees."""
_users_profiles = WeakTable[Any, None]()


@around(
    "torch.autograd.profiler:profile._prepare_trace",
    purpose="stop measuring costs before a profiler of the user's warms up",
    cause="only one profiler can run, and nothing announces one before it starts to record",
    stage="costs",
    loss="a profiler that starts while costs are measured will fail",
)
def _before_warm_up(profile: object, *_: object, **__: object) -> None:
    profiler.make_way()
    _users_profiles[profile] = None


def knows_other_profilers() -> bool:
    return _before_warm_up.is_applied


def find_other_profilers() -> None:
    """Find existing profilers with a slow gc scan, and install a hook that detects later ones."""
    for each in gc.get_referrers(_Profile):
        if type(each) is _Profile:
            _users_profiles[each] = None
    _before_warm_up.install()


def is_taken() -> bool:
    """Return whether another profiler is recording or warming up."""
    is_warming_up = any(each.entered and each.kineto_results is None for each in _users_profiles.keys())
    return bool(profiler.is_on() or kineto.is_running() or is_warming_up)


def start(*, on_cuda: bool) -> None:
    """Record the ops of this thread with their shapes, and its allocations."""
    kinds, scopes = torch.profiler.ProfilerActivity, _bindings.RecordScope
    has_cupti = on_cuda and kinds.CUDA in torch.profiler.supported_activities()  # type: ignore[no-untyped-call]
    config = _Profile(record_shapes=True, profile_memory=True, use_kineto=True).config()
    kineto.enable(
        config,
        {kinds.CPU, kinds.CUDA} if has_cupti else {kinds.CPU},
        {scopes.FUNCTION, scopes.BACKWARD_FUNCTION},
    )
    _whole.append(_entered(WHOLE))
    _hide_the_allocators_warning()
    _show_custom_ops()


def _hide_the_allocators_warning() -> None:
    """Silence the allocator's warning about tensors that predate the recording, which we count ourselves."""
    level = kineto.log_level("libc10.so", "FLAGS_caffe2_log_level")
    _undoing.append(functools.partial(setattr, level, "value", level.value))
    level.value = max(level.value, _ERRORS_ONLY)


def _show_custom_ops() -> None:
    """Disable the fast path of torch 2.14+ that hides custom ops from the profiler, so formulas apply."""
    with warning_on_failure("costs", "custom ops will count as the ops that they call"):
        definitions: list[Any] = list(torch._library.custom_ops.OPDEFS.values()) if TORCH >= (2, 14) else []
        for definition in definitions:
            if (op := definition._opoverload)._is_pyobj_dispatcher_enabled():
                _undoing.append(functools.partial(op._enable_pyobj_dispatch, True))
                op._enable_pyobj_dispatch(False)


def open_mark(number: int, *, is_held: bool) -> Any:
    """Put a mark among the ops. The caller must call ``__exit__`` of the result."""
    return _entered(f"{HELD_MARK if is_held else MARK}{number}")


def _entered(name: str) -> Any:
    mark = _bindings._RecordFunctionFast(name)
    mark.__enter__()
    return mark


def marking_callback(number: int) -> Callable[[object], object]:
    """Return a weakref callback that inserts a mark between the ops."""
    mark = _bindings._RecordFunctionFast(f"{MARK}{number}")
    return builtin_callback(mark.__enter__, functools.partial(mark.__exit__, None, None, None))


def stop() -> KinetoResults:
    return KinetoResults(discard(), has_a_device=has_started())


def discard() -> Any:
    """Stop the profiler if it is still running, and return its results unparsed."""
    kineto.set_paused(False)
    while _undoing:
        _undoing.pop()()
    while _whole:
        _whole.pop().__exit__(None, None, None)
    return kineto.stop()


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Run our own ops without the user's dispatch modes, function modes or autocast."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        yield
