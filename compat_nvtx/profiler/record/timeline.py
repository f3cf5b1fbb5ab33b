"""Define a record's summary of a device's timeline. Times are milliseconds in an average step."""

import dataclasses
from typing import Literal

from ...kinds import RangePath
from .costs import Source

Cause = Literal["host", "launches", "copy", "unexplained"]
"""Why a device idles.

- "host": the host was busy with something else for a long stretch.
- "launches": the host was launching, but each kernel ended before the next one came.
- "copy": the host was inside a blocking copy.
- "unexplained": work was queued, or its launch is not in the trace.
"""


@dataclasses.dataclass(frozen=True)
class IdleTime:
    cause: Cause
    ms: float
    path: RangePath = ()
    source: Source | None = None
    """These two say where the host was meanwhile."""


@dataclasses.dataclass(frozen=True)
class SyncSite:
    """This is an op and a source line at which the host waits for the device."""

    op: str
    path: RangePath
    source: Source | None
    count: float
    idle_ms: float
    """The host would have been this far ahead without the sync. This overlaps the times of ``IdleTime``."""


@dataclasses.dataclass(frozen=True)
class KernelTime:
    name: str
    kind: Literal["compute", "communication", "copy"]
    ms: float
    count: float
    path: RangePath
    """This is the range that its longest launch came from."""


@dataclasses.dataclass(frozen=True)
class Collectives:
    """This lists the kernel times of one kind of collective in one process group, in launch order."""

    name: str
    times_ms: tuple[float, ...]
    """These are single kernels' times, not means."""


@dataclasses.dataclass(frozen=True)
class DeviceTimeline:
    """This splits one device's average step into compute, communication, copies and idle time.

    It is computed from a trace. Where they overlap, the time goes to the first in that list, so only exposed
    communication and copies count.
    """

    device: str
    step_ms: float
    compute_ms: float
    communication_ms: float
    copy_ms: float
    idle_ms: float
    steps: int = 1
    kernel_count: float = 0
    idle: tuple[IdleTime, ...] = ()
    """These add up to ``idle_ms``."""
    syncs: tuple[SyncSite, ...] = ()
    kernels: tuple[KernelTime, ...] = ()
    collectives: tuple[Collectives, ...] = dataclasses.field(default=(), repr=False)
    """These are ordered by first launch, so the first one starts with the trace's first collective."""

    def split(self) -> dict[str, float]:
        return {
            "compute": self.compute_ms,
            "communication": self.communication_ms,
            "copies": self.copy_ms,
            "idle": self.idle_ms,
        }
