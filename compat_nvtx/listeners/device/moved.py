"""Find the devices that an exported graph runs on, which may differ from those it was traced on."""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...internals.cuda import has_started, index_of
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ..open_ranges.scripts import Script
from .tracks import Devices


class _CurrentDevices(threading.local):
    devices: tuple[int, ...] = ()
    """These are the CUDA devices of the exported graph call that is now running."""


_thread = _CurrentDevices()


def noting_devices(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap ``forward`` so that the devices of its inputs and weights are recorded during each call."""

    @functools.wraps(forward)
    @never_compiled
    def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        outer, _thread.devices = (
            _thread.devices,
            call_without_dynamo(_devices_of_call, module, [args, kwargs]),
        )
        try:
            return forward(module, *args, **kwargs)
        finally:
            _thread.devices = outer

    return call


def _devices_of_call(module: torch.nn.Module, arguments: list[object]) -> tuple[int, ...]:
    if not has_started():
        return ()
    # `module.to` moves all weights alike, so one stands for the rest.
    pending, found = [*arguments, *itertools.islice(module.parameters(), 1)], set()
    while pending:
        if isinstance(each := pending.pop(), list | tuple | dict):
            pending += each.values() if isinstance(each, dict) else each
        elif isinstance(each, torch.Tensor) and (index := index_of(each)) is not None:
            found.add(index)
    return tuple(sorted(found))


def devices_of(script: Script) -> Sequence[Devices]:
    """Return the devices on which the kernels after each range boundary run in this call."""
    now = _thread.devices
    if now and script.records_gradients and not set(now) <= set(script.devices):
        return [now] * (len(script.outline.moves) - 1)
    return script.devices
