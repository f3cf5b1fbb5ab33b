"""What has happened in a job besides its calls: how it has ended, and what the compiler has done."""

import dataclasses
from typing import Literal

from ..kinds import RangePath
from .costs import Part, Source


@dataclasses.dataclass(frozen=True)
class OpenRange:
    path: RangePath
    seconds: float | None


@dataclasses.dataclass(frozen=True)
class Ending:
    """Of a process that has not ended well. An exception's message can hold a secret, so there is none."""

    cause: Literal["exception", "signal", "vanished"]
    """A process vanishes by SIGKILL, a crash or ``os._exit``. Its record is then its last saved one."""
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
