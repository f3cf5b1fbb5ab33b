"""Define the marks that a recording inserts between ops, to tell afterwards where each op ran."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from ...kinds import RangePath

if TYPE_CHECKING:
    from .generated_code import GeneratedLaunch

Lines = tuple[str, ...]
"""Each entry is ``FILE:LINE``. A fused kernel has several."""
OTHER = "other tensors"
"""This is the category of tensors that are not weights, gradients or optimizer state."""


class At(NamedTuple):
    """The ops that follow belong to these source lines."""

    lines: Lines
    caller: str | None = None


class Opened(NamedTuple):
    piece: Hashable
    path: RangePath
    is_first: bool


class Closed(NamedTuple):
    piece: Hashable
    call: Hashable
    """This key is the same for all pieces of a call."""


class Launched(NamedTuple):
    """This mark stays open while a generated kernel runs."""

    launch: "GeneratedLaunch"
    variables: tuple[tuple[str, object], ...]


class OpaqueRegion(NamedTuple):
    """This mark stays open while code with invisible kernels runs. ``OpaqueRegionEnded`` follows it."""

    name: str


class OpaqueRegionEnded(NamedTuple):
    pass


class Unseen(NamedTuple):
    """Work that cannot be measured begins here."""

    name: str


class GraphBegan(NamedTuple):
    lines: Lines
    """This is the line of the preceding graph break, if there was one."""


class GraphEnded(NamedTuple):
    pass


class Freed(NamedTuple):
    """A tensor allocated before the recording was freed. The CPU profiler does not report this."""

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
