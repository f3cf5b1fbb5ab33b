"""Add ranges to ``torch.profiler`` traces. Unlike ``record_function``, they are not ops and are not traced.

If a handle is ended or freed during a later recording than its own, torch writes to freed memory. So this
module owns all handles and drops them between recordings. A range refers to its handle only by a key.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..environment import TORCH
from .fallbacks import private, warn_of_lost_feature, warning_on_failure
from .patches import around

_LOSS = "ranges will be missing from torch.profiler's traces"
_CUSPY_LOSS = "ranges will be missing from the GPU's rows in Cuspy's traces"
_autograd: Any = torch.autograd

HAS_CUSPY = TORCH >= (2, 14)
_OBSERVER = f"_active_{'cuspy' if TORCH >= (2, 15) else 'cupti'}_profiler_observer"
PROFILING = "_is_profiler_enabled"
profiler_flags: Mapping[str, object] = vars(torch.autograd.profiler)
"""Ranges read ``PROFILING`` from this dict, to avoid the cost of a function call."""
if PROFILING not in profiler_flags:
    warn_of_lost_feature("torch.profiler", "its flag is gone", _LOSS)
    profiler_flags = {PROFILING: False}
_began_before_us = bool(profiler_flags[PROFILING])
_handles: dict[object, object] = {}
giving_way: list[Callable[[], object]] = []
"""These callbacks stop our own recordings, because torch can run only one profiler at a time."""


def make_way() -> None:
    """Stop any recording of ours, so that the user's profiler can start."""
    for stop in giving_way:
        stop()


@around(
    "torch.autograd.profiler:_set_is_profiler_enabled",
    purpose="keep a range of one recording from ending in the next",
    cause="torch writes to freed memory when a range ends in a later recording than its own",
    stage="torch.profiler",
    loss=_LOSS,
)
def _between_recordings(*_: object, **__: object) -> None:
    _handles.clear()
    make_way()


PATCHES = (_between_recordings,)


def is_on() -> bool:
    return bool(profiler_flags[PROFILING])


def open_range(key: object, name: str) -> None:
    """Open a profiler range under ``key``, if ``torch.profiler`` is recording."""
    try:
        # emit_nvtx is a profiler too, but it would put each range into NVTX a second time.
        if not is_on() or torch._C._autograd._profiler_type().name == "NVTX":
            return
        if not _began_before_us:
            _between_recordings.require_a_call()
        if not _between_recordings.failures:
            _handles[key] = _autograd._record_function_with_args_enter(name)
    except Exception as error:
        warn_of_lost_feature("torch.profiler", error, _LOSS)


def close_range(key: object) -> None:
    try:
        if (handle := _handles.pop(key, None)) is not None:
            _autograd._record_function_with_args_exit(handle)
    except Exception as error:
        warn_of_lost_feature("torch.profiler", error, _LOSS)


def cuspy_observer() -> Any:
    """Return the observer that ``record_function`` notifies while Cuspy is recording, or None."""
    return private(torch.autograd.profiler, _OBSERVER, otherwise=None, loss=_CUSPY_LOSS)


def annotate_for_cuspy(name: str) -> Callable[[], None] | None:
    """Push the name if Cuspy is recording, and return the function that pops it, or None."""
    observer = cuspy_observer()

    def pop() -> None:
        with warning_on_failure("Cuspy", _CUSPY_LOSS):
            observer.pop_annotation()

    if observer is not None:
        with warning_on_failure("Cuspy", _CUSPY_LOSS):
            return None if observer.push_annotation(name) is None else pop
    return None
