"""The plan of one generated function: at which kernels the open ranges change, and to which."""

from collections.abc import Sequence
from typing import NamedTuple

from . import tags


class Plan(NamedTuple):
    boundaries: dict[int, str]
    """For each kernel that needs other ranges than the one before it, its tag."""
    enclosing: str | None
    """If the function is a subgraph, the tag of the kernel that calls it."""
    backward: bool
    has_backward: bool

    @property
    def has_slots(self) -> bool:
        found = {self.enclosing or tags.OUTSIDE, *self.boundaries.values()}
        return any(step.slot is not None for tag in found for path in tags.decode(tag) for step in path)


def make_plan(
    kernel_tags: Sequence[str | None], *, backward: bool, has_backward: bool, enclosing: str | None = None
) -> Plan:
    outer = enclosing or tags.OUTSIDE
    filled = _fill_gaps([tag if tag and _is_inside(tag, outer) else None for tag in kernel_tags], outer)
    changes = enumerate(zip([enclosing, *filled], filled, strict=False))
    return Plan(
        {index: tag for index, (last, tag) in changes if tag != last}, enclosing, backward, has_backward
    )


def _is_inside(tag: str, enclosing: str) -> bool:
    if enclosing == tags.OUTSIDE:
        return True
    outer, *others = tags.decode(enclosing)
    return not others and all(path[: len(outer)] == outer for path in tags.decode(tag))


def _fill_gaps(kernel_tags: Sequence[str | None], enclosing: str) -> list[str]:
    """A kernel of the compiler's own goes in the ranges that the kernels on both sides of it share."""
    filled: list[str] = []
    gap = 0
    for tag in [*kernel_tags, enclosing]:
        if tag is None:
            gap += 1
            continue
        if gap:
            previous = filled[-1] if filled else enclosing
            shared = tags.encode([tags.common_start(tags.decode(previous) + tags.decode(tag))])
            filled += [shared if _is_inside(shared, enclosing) else enclosing] * gap
        filled.append(tag)
        gap = 0
    return filled[:-1]
