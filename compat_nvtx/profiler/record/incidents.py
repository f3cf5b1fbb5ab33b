"""What has happened in a job besides its calls: how it has ended, and what the compiler has done."""

import dataclasses
from typing import Literal

from ...kinds import RangePath
from .costs import Part, Source


@dataclasses.dataclass(frozen=True)
class OpenRange:
    path: RangePath
    seconds: float | None


@dataclasses.dataclass(frozen=True)
class Ending:
    """How a process has failed, or where it still runs. It has no message, which could hold a secret."""

    cause: Literal["exception", "running", "vanished"]
    """A process is running in the records that it saves as it goes. If one of those remains its last, it has
    vanished: by a signal, a crash or ``os._exit``."""
    name: str = ""
    """The exception's type, or the signal's."""
    step: int | None = None
    """Counted from 0."""
    open: tuple[OpenRange, ...] = ()
    """Outermost first."""
    source: Source | None = None
    is_out_of_memory: bool = False
    held: tuple[Part, ...] = ()
    """The memory of its tensors, if it has run out of that."""


@dataclasses.dataclass(frozen=True)
class CompilerEvent:
    kind: Literal["compilation", "graph break", "fallback"]
    """Only the compilations that come late, or again, are kept."""
    step: int
    source: Source
    cause: str
    """The guard that has failed, or Dynamo's reason. Strings are blanked."""
    seconds: float
    count: int = 1
    """Later ones of the same kind at the same line are added to the first."""
