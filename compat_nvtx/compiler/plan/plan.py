"""The plan of one generated function: at which kernels the open ranges change, and to which."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from . import tags


class Plan(NamedTuple):
    tags: tuple[str, ...] = ()
    """What is open after each boundary."""
    calls: tuple[int, ...] = ()
    """How many pushes and pops the code has room for at each. Empty slots can make it need fewer, or more."""
    enclosing: str | None = None
    """If the function is a subgraph, the tag of the kernel that calls it."""
    backward: bool = False
    has_backward: bool = False
    is_part: bool = False
    """Whether other functions run other kernels of the same graph."""

    def with_boundary(self, tag: str) -> "Plan":
        before = _instances(self.tags[-1] if self.tags else self.enclosing or tags.OUTSIDE)
        after = _instances(tag)
        calls = len(before) + len(after) - 2 * len(tags.common_start([before, after]))
        return self._replace(tags=(*self.tags, tag), calls=(*self.calls, max(calls, 1)))


@functools.lru_cache(8)
def _instances(tag: str) -> tuple[object, ...]:
    paths = tags.decode(tag)
    return (*tags.common_start(paths), *[tag] * (len(paths) > 1))


def find_boundaries(kernel_tags: Sequence[str | None], enclosing: str | None = None) -> dict[int, str]:
    """For each kernel that needs other ranges than the one before it, its tag."""
    outer = enclosing or tags.OUTSIDE
    filled = _fill_gaps([tag if tag and _is_inside(tag, outer) else None for tag in kernel_tags], outer)
    changes = enumerate(zip([enclosing, *filled], filled, strict=False))
    return {index: tag for index, (last, tag) in changes if tag != last}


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
