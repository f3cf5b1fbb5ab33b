"""Describe how a job ended and what the compiler did during it."""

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
    """This says how a process failed or where it is running. It omits the message, which may hold secrets."""

    cause: Literal["exception", "running", "vanished"]
    """Interim records say "running". If no final record follows, the process "vanished" through a signal, a
    crash or ``os._exit``.
    """
    name: str = ""
    """This is the name of the exception type or the signal."""
    step: int | None = None
    """Steps are counted from 0."""
    open: tuple[OpenRange, ...] = ()
    """The open ranges are listed outermost first."""
    source: Source | None = None
    is_out_of_memory: bool = False
    held: tuple[Part, ...] = ()
    """This breaks down tensor memory if the process ran out of memory."""
    is_after_the_optimizer: bool = False
    """If so, the line may be among the last of ``step`` or the first of the next step."""


@dataclasses.dataclass(frozen=True)
class CompilerEvent:
    kind: Literal["compilation", "graph break", "fallback"]
    """Only late compilations and recompilations are kept."""
    step: int
    source: Source
    cause: str
    """This is the failed guard or Dynamo's reason, with strings blanked out."""
    seconds: float
    count: int = 1
    """Later events of the same kind at the same line are added to the first."""
