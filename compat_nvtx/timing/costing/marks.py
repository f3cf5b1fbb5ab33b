"""The marks that a recording puts among the ops, so that it can tell afterwards where each one ran."""

from collections.abc import Hashable
from typing import NamedTuple

from ...compiler.observe.generated_code import Launch, Lines
from ...kinds import RangePath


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

    launch: Launch
    symbols: tuple[tuple[str, int], ...]


class Sealed(NamedTuple):
    """It is held while code runs whose kernels cannot be seen. One with no name follows it."""

    name: str | None


class GraphBegan(NamedTuple):
    lines: Lines
    """That of the graph break before it, if there was one."""


class GraphEnded(NamedTuple):
    pass


class Freed(NamedTuple):
    """A tensor that is older than the recording. On a CPU, the profiler does not notice that."""

    size: int


class Paused(NamedTuple):
    is_paused: bool


Mark = At | Opened | Closed | Launched | Sealed | GraphBegan | GraphEnded | Freed | Paused
