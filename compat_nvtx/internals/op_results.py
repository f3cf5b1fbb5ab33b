"""The results of a recording of our own, as the items that a trace file has too.

The exported trace would be public, but is slower to read, and lacks each tensor's device and the dtypes in
lists. So the bytes of ``cat`` and of an optimizer's ``foreach`` ops would be unknown.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..environment import TORCH
from .op_events import Allocated, Argument, Arguments, DeviceWork, Edge, Item, Launch, Op

MARK, HELD_MARK, WHOLE = "compat_nvtx mark ", "compat_nvtx held ", "compat_nvtx recording"
_OF_CUDNN = re.compile("conv|rnn")


class Results:
    def __init__(self, results: Any, *, has_a_device: bool) -> None:
        self._results, self._has_a_device = results, has_a_device

    @functools.cached_property
    def _flat_events(self) -> list[Any]:
        return list(self._results.events())

    @functools.cached_property
    def flat_ops(self) -> dict[int, Any]:
        """Only the flat list has an op's lists of numbers, such as strides. A kernel can have an op's id."""
        return {
            event.correlation_id(): event
            for event in self._flat_events
            if "::" in event.name() and event.device_type().name == "CPU"
        }

    def items(self) -> list[Item]:
        found: list[Item] = list(self._launches()) if self._has_a_device else []
        pending = list(reversed(self._results.experimental_event_tree()))
        while pending:
            event = pending.pop()
            pending += reversed(event.children)
            kind, name, start = event.tag.name, event.name, event.start_time_ns
            if kind == "Allocation":
                block = event.extra_fields
                found.append(
                    Allocated(start, str(block.device), block.ptr, block.alloc_size, block.total_allocated)
                )
            elif kind != "TorchOp" or name == WHOLE:
                continue
            elif name.startswith(MARK):
                found.append(Edge(start, int(name.removeprefix(MARK))))
            elif name.startswith(HELD_MARK):
                number = int(name.removeprefix(HELD_MARK))
                found += [Edge(start, number), Edge(event.end_time_ns, number, is_end=True)]
            else:
                found.append(_RecordedOp(event, self))
        return found

    def _launches(self) -> Iterator[Launch]:
        """Each call on the recorded thread is linked to an op, if only to the mark around the whole."""
        kernels, starts = defaultdict[int, list[DeviceWork]](list), dict[int, int]()
        for event in self._flat_events:
            number, device = event.correlation_id(), event.device_type().name.lower()
            if not event.linked_correlation_id():
                # An op, an allocation, CUPTI's overhead or another thread's.
                continue
            if device == "cpu":
                starts[number] = event.start_ns()
            else:
                kernels[number].append(DeviceWork(event.name(), device, event.duration_ns()))
        for number, launched in kernels.items():
            if number in starts:
                yield Launch(starts[number], launched)


class _RecordedOp(Op):
    __slots__ = ("_event", "_results")

    def __init__(self, event: Any, results: Results) -> None:
        super().__init__(event.name, event.start_time_ns, event.end_time_ns)
        self._event, self._results = event, results

    def sequence_number(self) -> int:
        return int(self._event.extra_fields.sequence_number)

    def is_a_node(self) -> bool:
        return bool(self._event.extra_fields.scope.name == "BACKWARD_FUNCTION")

    def arguments(self) -> Arguments:
        return tuple(map(_argument, self._event.extra_fields.inputs))

    def scalars(self) -> Sequence[object]:
        return list(self._results.flat_ops[self._event.correlation_id].concrete_inputs())

    def may_use_tf32(self, kernels: Sequence[DeviceWork]) -> bool:
        return allows_tf32(self.name)


def allows_tf32(op: str) -> bool:
    """By default convolutions do, and matmuls do not."""
    backends: Any = torch.backends
    of_cudnn = _OF_CUDNN.search(op)
    if TORCH < (2, 9):
        return bool((backends.cudnn if of_cudnn else backends.cuda.matmul).allow_tf32)
    # The older flags raise once a program has used the newer ones.
    return bool(
        (getattr(backends.cudnn, of_cudnn[0]) if of_cudnn else backends.cuda.matmul).fp32_precision == "tf32"
    )


def _argument(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_argument, value))
    if not hasattr(value, "sizes"):
        return None
    shape, strides, device = tuple(value.sizes), tuple(value.strides), value.device.type
    is_dense = value.layout is torch.strided and len(shape) == len(strides)
    has_no_data = is_dense and device in ("cpu", "cuda") and not value.storage_data_ptr and all(shape)
    return Argument(shape, strides if is_dense else None, value.dtype, device, is_dense, has_no_data)
