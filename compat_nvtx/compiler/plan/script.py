"""The lines that make generated Python open and close ranges."""

from collections.abc import Sequence

from . import runtime, tags


class Script:
    """For a sequence of kernels: ``opening()``, ``before(i)`` ahead of each, then ``closing()``.

    ``enclosing`` is the tag of the kernel that calls them, if they are a subgraph.
    """

    def __init__(
        self,
        kernel_tags: Sequence[str | None],
        variable: str,
        *,
        backward: bool,
        has_backward: bool,
        enclosing: str = tags.OUTSIDE,
    ) -> None:
        self.current = enclosing
        self._tags = _fill_gaps(
            [tag if tag and _is_inside(tag, enclosing) else None for tag in kernel_tags], enclosing
        )
        self._variable = variable
        steps = (step for tag in {enclosing, *self._tags} for path in tags.decode(tag) for step in path)
        has_slots = any(step.slot is not None for step in steps)
        self._arguments = f"{_literal(enclosing)}, {backward}, {has_slots}, {has_backward}"

    def opening(self) -> list[str]:
        return [
            f"from {runtime.__name__} import Run as _NvtxRun",
            f"{self._variable} = _NvtxRun({self._arguments})",
        ]

    def before(self, index: int) -> str | None:
        if self._tags[index] == self.current:
            return None
        self.current = self._tags[index]
        return f"{self._variable}.move_to({_literal(self.current)})"

    def closing(self) -> str:
        return f"{self._variable}.finish()"


def _literal(tag: str) -> str:
    """A tag is ASCII. Its punctuation is escaped, as Inductor and FX search and rewrite code as text."""
    return "'" + "".join(c if c.isalnum() or c in "[], " else f"\\x{ord(c):02x}" for c in tag) + "'"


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
