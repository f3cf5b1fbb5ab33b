"""The marks that a recording puts among the ops, so that it can tell afterwards where each one ran."""

from collections.abc import Hashable
from typing import NamedTuple

from ...kinds import RangePath
from .generated_code import GeneratedLaunch, Lines


class At(NamedTuple):
    """What follows is the work of these lines."""

    lines: Lines


class Opened(NamedTuple):
    piece: Hashable
    path: RangePath
    is_first: bool


class Closed(NamedTuple):
    piece: Hashable
    call: Hashable
    """The same for all pieces of a call."""


class Launched(NamedTuple):
    """It is held while a generated kernel runs."""

    launch: GeneratedLaunch
    variables: tuple[tuple[str, object], ...]


class OpaqueRegion(NamedTuple):
    """It is held while code runs whose kernels cannot be seen. ``OpaqueRegionEnded`` follows it."""

    name: str


class OpaqueRegionEnded(NamedTuple):
    pass


class Unseen(NamedTuple):
    """Work of which nothing is known begins here."""

    name: str


class GraphBegan(NamedTuple):
    lines: Lines
    """That of the graph break before it, if there was one."""


class GraphEnded(NamedTuple):
    pass


class Freed(NamedTuple):
    """A tensor that is older than the recording. On a CPU, the profiler does not notice that."""

    device: str
    size: int
    kind: str


class Paused(NamedTuple):
    is_paused: bool


Mark = (
    At
    | Opened
    | Closed
    | Launched
    | OpaqueRegion
    | OpaqueRegionEnded
    | Unseen
    | GraphBegan
    | GraphEnded
    | Freed
    | Paused
)
