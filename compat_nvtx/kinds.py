"""Classify ranges and report rows. Names are only for display, so code checks a ``Kind`` instead."""

from typing import Literal, NamedTuple

Role = Literal["range", "mixed", "collective", "shape", "outside", "garbage", "replay", "overflow"]
"""A "shape" row groups a model's calls that have one pattern of input sizes.

Each of the last four roles belongs to one built-in row.
"""
Phase = Literal["forward", "backward", "recompute"]
RangePath = tuple[str, ...]
"""A path holds the names of nested ranges, outermost first."""

MIXED, COLLECTIVE = "mixed: ", "collective: "
MAX_PATHS, MAX_DEPTH = 10_000, 100
"""Past these limits, a call has no row of its own."""


class Kind(NamedTuple):
    """The role of a range or a row, and the phase of training that it belongs to."""

    role: Role = "range"
    phase: Phase = "forward"
    parts: tuple[RangePath, ...] = ()
    """A mixed range lists the ranges whose work it contains. A shape row lists its model."""


ORDINARY = Kind()


def with_those_around(path: RangePath) -> list[RangePath]:
    """Return every prefix of ``path``, from the empty path to ``path`` itself."""
    return [path[:length] for length in range(len(path) + 1)]


class Title(NamedTuple):
    """The name and kind that together distinguish a report row from its siblings."""

    name: str
    kind: Kind = ORDINARY


OUTSIDE = Title("(outside ranges)", Kind("outside"))
GARBAGE = Title("garbage collection", Kind("garbage"))
REPLAY = Title("(CUDA graph replay)", Kind("replay"))
OVERFLOW = Title("(other ranges)", Kind("overflow"))
WHOLE_STEP = "whole step"


def suffix_of(phase: Phase) -> str:
    """Return the suffix of a range's name in that phase, such as " (backward)"."""
    return "" if phase == "forward" else f" ({phase})"
