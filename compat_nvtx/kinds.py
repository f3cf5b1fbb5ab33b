"""What a range or a row is. A name is only for showing: nothing is read back out of one."""

from typing import Literal, NamedTuple

Role = Literal["range", "mixed", "collective", "shape", "outside", "garbage", "replay", "overflow"]
"""A "shape" holds a model's calls with one pattern of sizes. Each of the last four is one row of ours."""
Phase = Literal["forward", "backward", "recompute"]
RangePath = tuple[str, ...]
"""The names of some nested ranges, outermost first."""

MIXED, COLLECTIVE = "mixed: ", "collective: "
MAX_PATHS, MAX_DEPTH = 10_000, 100
"""Past these limits, a call has no row of its own."""


class Kind(NamedTuple):
    role: Role = "range"
    phase: Phase = "forward"
    parts: tuple[RangePath, ...] = ()
    """For a mixed range, the ranges whose work it holds. For a shape, the model."""


ORDINARY = Kind()


def with_those_around(path: RangePath) -> list[RangePath]:
    return [path[:length] for length in range(len(path) + 1)]


class Title(NamedTuple):
    """What tells a row from its siblings."""

    name: str
    kind: Kind = ORDINARY


OUTSIDE = Title("(outside ranges)", Kind("outside"))
GARBAGE = Title("garbage collection", Kind("garbage"))
REPLAY = Title("(CUDA graph replay)", Kind("replay"))
OVERFLOW = Title("(other ranges)", Kind("overflow"))
WHOLE_STEP = "whole step"


def suffix_of(phase: Phase) -> str:
    """What follows the name of a range in that phase."""
    return "" if phase == "forward" else f" ({phase})"
