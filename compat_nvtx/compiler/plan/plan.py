"""Define the plan of a generated function: before which kernels ranges open and close.

A boundary is a point between two kernels where the open ranges change.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from ...internals.cuda import device_can_differ
from ...listeners.device.tracks import CURRENT_DEVICE
from . import tags

EQUAL_PIECES: dict[int, str] = {}
"""Maps the id of code that the pieces of a split graph share to its ``Plan.equal_pieces``."""


class Plan(NamedTuple):
    """Describes where the open ranges change in one generated function.

    A backend builds the plan at compile time by adding a boundary before each kernel that needs different
    ranges. A ``Spelling`` writes it into the generated code, and ``runtime.LoadedPlan`` executes it. It is
    plain data, so it survives the compile caches.
    """

    tags: tuple[str, ...] = ()
    """The tag of the ranges that are open after each boundary."""
    calls: tuple[int, ...] = ()
    """How many pushes and pops the code has room for at each boundary.

    A call may need a different number, since a module without a range leaves its slot empty.
    """
    enclosing: str | None = None
    """If the function is a subgraph, the tag of the kernel that calls it."""
    backward: bool = False
    has_backward: bool = False
    is_part: bool = False
    """Whether the function runs only some of the graph's kernels, as with Inductor's graph partitions."""
    devices: tuple[int, ...] = ()
    """The CUDA device of the kernels after each boundary. Empty if the graph uses none."""
    switches_streams: bool = False
    records_gradients: bool = False
    """Whether autograd records the function's ops individually, as it does for plain FX code."""
    shared: int = 0
    """If several callers share this code, its id (see ``sharing.py``), and otherwise 0."""
    equal_pieces: str = ""
    """The encoded arguments of each piece, if identical pieces of a split graph share this code."""

    def with_boundary(self, tag: str, device: int | None) -> "Plan":
        """Return a copy of the plan with one more boundary, after which ``tag`` is open."""
        before = _instances(self.tags[-1] if self.tags else self.enclosing or tags.OUTSIDE)
        after = _instances(tag)
        calls = len(before) + len(after) - 2 * len(tags.common_start([before, after]))
        devices = () if device is None else (*self.devices, device)
        shared = self.shared or shared_code_of(tag)
        plan = self._replace(tags=(*self.tags, tag), calls=(*self.calls, max(calls, 1)), devices=devices)
        return plan._replace(shared=shared, equal_pieces=EQUAL_PIECES.get(shared, ""))


class Spelling(Protocol):
    """Generates the source lines of one function's plan in a target language.

    ``placeholder`` and ``definition`` go at the top of the generated module. ``opening``, ``boundary`` and
    ``closing`` go in the function's body.
    """

    def placeholder(self) -> list[str]:
        """Return defaults that let the function run even if ``definition`` is never written."""

    def definition(self, plan: Plan) -> list[str]: ...

    def opening(self) -> list[str]: ...

    def boundary(self, plan: Plan) -> list[str]:
        """Return the lines for the boundary that was last added to ``plan``."""

    def closing(self) -> list[str]: ...


@functools.lru_cache(8)
def _instances(tag: str) -> tuple[object, ...]:
    """Return one item per range that ``tag`` opens. Several paths add one ``mixed:`` range at the end."""
    paths = tags.decode(tag)
    return (*tags.common_start(paths), *[tag] * (len(paths) > 1))


@functools.lru_cache(8)
def shared_code_of(tag: str) -> int:
    """Return the id of the shared code that ``tag`` belongs to, or 0 if the tag has no parameters."""
    return next((scope.parameter_of for path in tags.decode(tag) for scope in path if scope.parameter_of), 0)


def find_boundaries(
    kernel_tags: Sequence[str | None], devices: Sequence[int | None], enclosing: str | None = None
) -> dict[int, tuple[str, int | None]]:
    """Return ``{kernel index: (tag, device)}`` for each kernel at which the ranges or the device change."""
    outer = enclosing or tags.OUTSIDE
    filled = _fill_gaps([tag if tag and is_inside(tag, outer) else None for tag in kernel_tags], outer)
    states = list(zip(filled, devices, strict=True))
    # A subgraph starts inside its caller's ranges, so it needs no boundary until they change.
    before = [(enclosing, devices[0] if devices else None), *states]
    return {index: state for index, state in enumerate(states) if state != before[index]}


def cuda_devices(kernel_devices: Iterable[Any], graph: Any) -> list[int | None]:
    """Return the CUDA device index of each kernel of an FX graph.

    A CPU kernel may copy from a GPU, so it keeps the device of the kernel before it.
    """
    found = (device for node in graph.nodes if (device := device_of(node)) and device.type == "cuda")
    last, indices = next(found, None), []
    for device in kernel_devices:
        last = device if device is not None and device.type == "cuda" else last
        is_unknown = last is not None and (last.index is None or device_can_differ())
        indices.append(CURRENT_DEVICE if is_unknown else last and last.index)
    return indices


def device_of(node: Any) -> Any:
    value = node.meta.get("val", node.meta.get("example_value"))
    first = value[0] if isinstance(value, tuple | list) and value else value
    return first.device if isinstance(first, torch.Tensor) else None


def is_inside(tag: str, enclosing: str) -> bool:
    """Return whether every path of ``tag`` lies within the ranges of ``enclosing``."""
    if enclosing == tags.OUTSIDE:
        return True
    outer, *others = tags.decode(enclosing)
    return not others and all(path[: len(outer)] == outer for path in tags.decode(tag))


def _fill_gaps(kernel_tags: Sequence[str | None], enclosing: str) -> list[str]:
    """Put each untagged kernel in the ranges shared by the tagged kernels before and after it."""
    filled: list[str] = []
    gap = 0
    for tag in [*kernel_tags, enclosing]:
        if tag is None:
            gap += 1
            continue
        if gap:
            previous = filled[-1] if filled else enclosing
            shared = tags.encode([tags.common_start(tags.decode(previous) + tags.decode(tag))])
            filled += [shared if is_inside(shared, enclosing) else enclosing] * gap
        filled.append(tag)
        gap = 0
    return filled[:-1]
