"""Convert the results of a live recording into the same items that are read from a trace file.

Exporting a trace would need only public APIs, but it is slower to read, and lacks each tensor's device and
the dtypes in lists. The bytes of ``cat`` and of an optimizer's ``foreach`` ops would then be unknown.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ...environment import TORCH
from .op_events import (
    Allocated,
    Argument,
    Arguments,
    DeviceWork,
    Edge,
    Item,
    Launch,
    NodeId,
    Op,
    Sync,
    is_a_sync,
    nested,
    with_backward_threads,
)

MARK, HELD_MARK, WHOLE = "compat_nvtx mark ", "compat_nvtx held ", "compat_nvtx recording"
_OF_CUDNN = re.compile("conv|rnn")
_LAUNCHES_A_KERNEL = re.compile(r"Launch\w*Kernel|GraphLaunch")


class KinetoResults:
    """This wraps the raw Kineto results of a recording. ``roots`` returns them as a tree for ``Reader``."""

    def __init__(self, results: Any, *, has_a_device: bool) -> None:
        self._results, self._has_a_device = results, has_a_device
        self.launches: list[Launch] = []
        """These are the launches that ``roots`` has found."""

    @functools.cached_property
    def _flat_events(self) -> list[Any]:
        return list(self._results.events())

    @functools.cached_property
    def flat_ops(self) -> dict[int, Any]:
        """Return ops by correlation id. Only the flat list has integer lists and a node's forward thread."""
        return {
            event.correlation_id(): event
            for event in self._flat_events
            # A kernel or a call of CUDA can have an op's id.
            if event.device_type().name == "CPU" and _is_an_op(event)
        }

    def roots(self) -> list[Item]:
        """Return the top-level items of the recorded thread and its backward passes, in time order."""
        by_thread = defaultdict[int, list[Item]](list)
        thread_of_op: dict[int, int] = {}
        recorded_thread = 0
        pending = list(reversed(self._results.experimental_event_tree()))
        while pending:
            event = pending.pop()
            pending += reversed(event.children)
            kind = event.tag.name
            if kind == "Allocation":
                by_thread[event.start_tid].append(_allocated(event))
            elif kind == "TorchOp":
                thread_of_op[event.correlation_id] = event.start_tid
                if event.name == WHOLE:
                    recorded_thread = event.start_tid
                else:
                    by_thread[event.start_tid] += self._items_of(event)
        for op, launch in self._launches() if self._has_a_device else ():
            by_thread[thread_of_op.get(op, recorded_thread)].append(launch)
            if isinstance(launch, Launch):
                self.launches.append(launch)
        own = nested(by_thread.pop(recorded_thread, []))
        return with_backward_threads(own, (root for items in by_thread.values() for root in nested(items)))

    def _items_of(self, event: Any) -> list[Item]:
        name, start = event.name, event.start_time_ns
        if name.startswith(MARK):
            return [Edge(start, int(name.removeprefix(MARK)))]
        if name.startswith(HELD_MARK):
            number = int(name.removeprefix(HELD_MARK))
            return [Edge(start, number), Edge(event.end_time_ns, number, is_end=True)]
        return [_RecordedOp(event, self)]

    def _launches(self) -> Iterator[tuple[int, Launch | Sync]]:
        """Yield each launch with the id of its enclosing op, which may be the mark around the recording."""
        kernels, calls = defaultdict[int, list[DeviceWork]](list), list[Any]()
        for event in self._flat_events:
            if not event.linked_correlation_id():
                # An op, an allocation, CUPTI's overhead or another thread's.
                continue
            if (device := event.device_type().name.lower()) == "cpu":
                calls.append(event)
            else:
                work = DeviceWork(
                    event.name(), device, event.duration_ns(), event.device_index(), event.start_ns()
                )
                kernels[event.correlation_id()].append(work)
        for call in {call.correlation_id(): call for call in calls}.values():
            launched = kernels.get(call.correlation_id(), [])
            if launched or _LAUNCHES_A_KERNEL.search(call.name()):
                yield call.linked_correlation_id(), Launch(call.start_ns(), launched)
            if is_a_sync(call.name()):
                yield call.linked_correlation_id(), Sync(call.start_ns())


def _is_an_op(flat_event: Any) -> bool:
    return "::" in flat_event.name() or flat_event.sequence_nr() >= 0


def _allocated(event: Any) -> Allocated:
    block = event.extra_fields
    return Allocated(
        event.start_time_ns, str(block.device), block.ptr, block.alloc_size, block.total_allocated
    )


class _RecordedOp(Op):
    __slots__ = ("_event", "_results")

    def __init__(self, event: Any, results: KinetoResults) -> None:
        super().__init__(event.name, event.start_time_ns, event.end_time_ns)
        self._event, self._results = event, results

    def node(self) -> NodeId | None:
        if (number := self._event.extra_fields.sequence_number) < 0:
            return None
        if self.is_a_node():
            return NodeId(self._results.flat_ops[self._event.correlation_id].fwd_thread_id(), number)
        return NodeId(self._event.start_tid, number)

    def is_a_node(self) -> bool:
        return bool(self._event.extra_fields.scope.name == "BACKWARD_FUNCTION")

    def arguments(self) -> Arguments:
        return tuple(map(_argument, self._event.extra_fields.inputs))

    def scalars(self) -> Sequence[object]:
        return list(self._results.flat_ops[self._event.correlation_id].concrete_inputs())

    def may_use_tf32(self, kernels: Sequence[DeviceWork]) -> bool:
        return allows_tf32(self.name)


def allows_tf32(op: str) -> bool:
    """Return whether the op may use TF32. By default convolutions may, and matmuls may not."""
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
    return Argument(
        shape,
        strides if is_dense else None,
        str(value.dtype).removeprefix("torch."),
        device,
        is_dense,
        has_no_data,
    )
