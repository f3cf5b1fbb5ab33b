"""What torch's profiler has recorded, live or in a file. Times are in nanoseconds."""

import bisect
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import torch


class Argument(NamedTuple):
    """A tensor, as the profiler has seen it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """None if they were not recorded."""
    dtype: torch.dtype | None
    """A file lacks that of the tensors in a list."""
    device: str = "cpu"
    is_dense: bool = True
    is_a_wrapper: bool = False
    """Whether it only stands for another tensor, as a subclass can."""

    def numel(self) -> int:
        return math.prod(self.shape)

    def itemsize(self) -> int:
        return 0 if self.dtype is None else self.dtype.itemsize

    def size(self) -> int:
        """In bytes. A dimension that is broadcast holds one element."""
        if self.strides is None:
            return self.numel() * self.itemsize()
        pairs = zip(self.shape, self.strides, strict=True)
        return math.prod(size if stride else min(size, 1) for size, stride in pairs) * self.itemsize()


Arguments = tuple[Argument | tuple[Argument, ...] | None, ...]
"""With None for what is no tensor."""


class DeviceWork(NamedTuple):
    """A kernel, a copy or a memset."""

    name: str
    device: str
    duration: int
    device_index: int | None = None


class NodeId(NamedTuple):
    """An autograd node. Each thread numbers the nodes that it makes, so a number alone is ambiguous."""

    thread: Hashable
    number: int


class Launch(NamedTuple):
    """One call of a device's runtime. That of a CUDA graph has many kernels.

    It has none if it was only captured, or if its kernel had not finished when the profiler stopped.
    """

    start: int
    kernels: Sequence[DeviceWork]


class Allocated(NamedTuple):
    start: int
    device: str
    """Such as "cpu" or "cuda:1"."""
    address: int
    size: int
    """Below zero if the block is freed."""
    in_all: int


class Edge(NamedTuple):
    """The start or the end of something that is no op: a mark of ours, an annotation, or a Python call."""

    start: int
    of: object
    is_end: bool = False
    splits_ops: bool = False
    """Whether an op around it is no kernel, unless it has a formula."""


class Op:
    """One event of the dispatcher or of autograd. Few are kernels, so their arguments are read on demand."""

    __slots__ = ("children", "end", "name", "start")

    def __init__(self, name: str, start: int, end: int) -> None:
        self.name, self.start, self.end = name, start, end
        self.children: list[Item] = []

    def node(self) -> NodeId | None:
        """The autograd node that it may have made, or that it is."""
        raise NotImplementedError

    def is_a_node(self) -> bool:
        raise NotImplementedError

    def arguments(self) -> Arguments | None:
        """None if shapes were not recorded."""
        raise NotImplementedError

    def scalars(self) -> Sequence[object]:
        """Its arguments that are numbers or lists of them, with None for the others. Empty if unknown."""
        raise NotImplementedError

    def may_use_tf32(self, kernels: Sequence[DeviceWork]) -> bool:
        raise NotImplementedError


Item = Op | Launch | Allocated | Edge


def nested(items: Sequence[Item]) -> list[Item]:
    """Puts each item into the op during which it began, and returns those that are in none.

    torch's own tree is of no use for that: a call of CUDA on another thread can part an op from its children.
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
    """Put the work of autograd's device threads among that of the thread which waits for it.

    The threads run side by side, so one's work is never taken for a part of another's kernel.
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
    """Old traces have whole microseconds, so many events begin together."""
    if isinstance(item, Op):
        return item.start, 1, -item.end
    return item.start, 0 if isinstance(item, Edge) else 2, 0


def _is_inside(item: Item, op: Op) -> bool:
    if isinstance(item, Op):
        return item.start < op.end or item.end <= op.end
    return item.start < op.end or (item.start == op.end and not isinstance(item, Edge))
