"""Define the events that torch's profiler records, live or in a file. Times are in nanoseconds."""

import bisect
import functools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

COMMUNICATION = re.compile(
    r"[nr]ccl|msccl|nvshmem|deep_ep::|ep::(inter|intra)node|cross_device_reduce|multimem_all|shot_all_reduce",
    re.I,
)
"""This matches the names of the kernels that talk to other ranks."""
_SYNC = re.compile(r"(Stream|Device|Event|Ctx)Synchronize|^(cuda|hip)Memcpy(WithStream)?(_v\d+)?$")


@functools.lru_cache(1024)
def is_a_sync(api_call: str) -> bool:
    """Return whether this call of the CUDA or HIP API always waits for the device."""
    return bool(_SYNC.search(api_call))


@functools.lru_cache(256)
def itemsize_of(dtype: str) -> int:
    """Return an element's size in bytes, from the bits in the dtype's name. Sub-byte types count as 1."""
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


class Argument(NamedTuple):
    """This is the metadata that the profiler recorded for a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """This is None if strides were not recorded."""
    dtype: str | None
    """Trace files omit the dtype of tensors in a list."""
    device: str = "cpu"
    is_dense: bool = True
    is_a_wrapper: bool = False
    """This is True if the tensor only wraps another one, as a subclass can."""

    def numel(self) -> int:
        return math.prod(self.shape)

    def itemsize(self) -> int:
        return 0 if self.dtype is None else itemsize_of(self.dtype)

    def size(self) -> int:
        """Return the size in bytes, counting a broadcast dimension as one element."""
        if self.strides is None:
            return self.numel() * self.itemsize()
        pairs = zip(self.shape, self.strides, strict=True)
        return math.prod(size if stride else min(size, 1) for size, stride in pairs) * self.itemsize()


Arguments = tuple[Argument | tuple[Argument, ...] | None, ...]
"""An entry is None if that argument is not a tensor."""


class DeviceWork(NamedTuple):
    """This is a kernel, a copy or a memset on a device."""

    name: str
    device: str
    duration: int
    device_index: int | None = None
    start: int = 0


class NodeId(NamedTuple):
    """This identifies an autograd node. Sequence numbers are per thread, so the thread is needed too."""

    thread: Hashable
    number: int


class Launch(NamedTuple):
    """This is one call to the device runtime. A CUDA graph launch has many kernels.

    A launch has none if it was only captured, or if its kernel had not finished when the profiler stopped.
    """

    start: int
    kernels: Sequence[DeviceWork]


class Sync(NamedTuple):
    """This is a call in which the host waits for the device."""

    start: int


class Allocated(NamedTuple):
    start: int
    device: str
    """This is a device string such as "cpu" or "cuda:1"."""
    address: int
    size: int
    """The size is negative when the block is freed."""
    in_all: int
    """This is the allocator's total in bytes after the event."""


class Edge(NamedTuple):
    """This is the start or end of something other than an op: a mark, an annotation or a Python call."""

    start: int
    of: object
    is_end: bool = False
    splits_ops: bool = False
    """If this is True, an enclosing op is not treated as one kernel unless it has a FLOP formula."""


class Op:
    """This is a dispatcher or autograd event. Few are kernels, so arguments are read lazily."""

    __slots__ = ("children", "end", "name", "start")

    def __init__(self, name: str, start: int, end: int) -> None:
        self.name, self.start, self.end = name, start, end
        self.children: list[Item] = []

    def node(self) -> NodeId | None:
        """Return the autograd node that this op is or may have created."""
        raise NotImplementedError

    def is_a_node(self) -> bool:
        raise NotImplementedError

    def arguments(self) -> Arguments | None:
        """Return the tensor arguments, or None if shapes were not recorded."""
        raise NotImplementedError

    def scalars(self) -> Sequence[object]:
        """Return the numeric arguments, with None for the others. The result is empty if they are unknown."""
        raise NotImplementedError

    def may_use_tf32(self, kernels: Sequence[DeviceWork]) -> bool:
        raise NotImplementedError


Item = Op | Launch | Sync | Allocated | Edge


def busy_times(launches: Iterable[Launch]) -> Counter[int | None]:
    """Return each device's time in compute and copies. Collectives are left out, as they mostly wait."""
    kernels = [each for launch in launches for each in launch.kernels if not COMMUNICATION.search(each.name)]
    busy, counted_to = Counter[int | None](), Counter[int | None]()
    for kernel in sorted(kernels, key=lambda kernel: kernel.start):
        device, end = kernel.device_index, kernel.start + kernel.duration
        busy[device] += max(end - max(kernel.start, counted_to[device]), 0)
        counted_to[device] = max(counted_to[device], end)
    return busy


def nested(items: Sequence[Item]) -> list[Item]:
    """Nest each item under the op during which it began, and return the top-level items.

    torch's own tree is unreliable: a CUDA call on another thread can separate an op from its children.
    """
    roots: list[Item] = []
    around: list[Op] = []
    for item in sorted(items, key=_order):
        while around and not _is_inside(item, around[-1]):
            around.pop()
        (around[-1].children if around else roots).append(item)
        if isinstance(item, Op):
            around.append(item)
    return roots


def with_backward_threads(roots: list[Item], of_autograd: Iterable[Item]) -> list[Item]:
    """Merge the items of autograd's device threads into those of the thread that waits for them.

    The threads run concurrently, so an item is nested only under Python code, never under another's op.
    """
    for item in sorted(of_autograd, key=_start):
        siblings = roots
        while index := bisect.bisect_right(siblings, item.start, key=_start):
            before = siblings[index - 1]
            # A name without a namespace is that of Python code, which may have called backward().
            if not (isinstance(before, Op) and item.start < before.end and "::" not in before.name):
                break
            siblings = before.children
        siblings.insert(index, item)
    return roots


def _start(item: Item) -> int:
    return item.start


def _order(item: Item) -> tuple[int, int, int]:
    """Return a sort key that breaks ties, which are common in old traces with microsecond resolution."""
    if isinstance(item, Op):
        return item.start, 1, -item.end
    return item.start, 0 if isinstance(item, Edge) else 2, 0


def _is_inside(item: Item, op: Op) -> bool:
    if isinstance(item, Op):
        return item.start < op.end or item.end <= op.end
    return item.start < op.end or (item.start == op.end and not isinstance(item, Edge))
