"""A timing record and its rows."""

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from ...kinds import Phase, RangePath, Role, suffix_of
from .costs import Costs, Kernel, Measured
from .incidents import CompilerEvent, Ending
from .step_log import Generation, HotLine, Overhead, Step, WallTime
from .timeline import DeviceTimeline

MAX_SAMPLES, MAX_SLOWEST = 32, 3
Clock = Literal["cpu", "cuda", "mixed"]


@dataclasses.dataclass(frozen=True)
class Row:
    path: tuple[str, ...]
    count: int
    """0 for a range that is still open, or that began outside the timed steps."""
    total_ms: float
    """Of all calls, the first ones too."""
    self_ms: float
    """Less the ranges inside it that run on its streams, and less compilation."""
    mean_ms: float | None
    """This, the median and p95 leave out the first calls. None if there were no others."""
    median_ms: float | None
    p95_ms: float | None
    share: float | None
    """Of the parent's steady time, or at the top of all top rows, from 0 to 1. None if replays hide it, or
    if it ``is_in_other_rows``."""
    first_count: int
    """The path's very first call, and each call during which torch compiled, or costs were measured."""
    first_ms: float
    compile_ms: float
    """The part of ``first_ms`` in which torch compiled."""
    clock: Clock
    host_ms: float | None = None
    """The total by the host's clock, if that is known."""
    unsplit_count: int = 0
    """Further calls, in replays of a CUDA graph. Their time is in the row ``(CUDA graph replay)``."""
    estimated_count: int = 0
    """The part of ``count`` that ran in replays, and was given the time of a sampled one."""
    steady_ms: float = 0.0
    """The total if each call had been as quick as the steady ones. Shares are of this."""
    overlapped_ms: float = 0.0
    """The part of the total that was on other CUDA streams than its parent, and so is not in the parent's."""
    samples_ms: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """The times of up to 32 of the calls that are no first ones, evenly spaced from quick to slow."""
    slowest_ms: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """The three slowest of those calls, the slowest last."""
    flops: int | None = None
    """This and the next three are of one call, with the ranges inside it. They are None unless costs were
    measured, and where they are not known."""
    bytes_moved: int | None = None
    peak_bytes: int | None = None
    """The most memory that it held above the level at which it opened."""
    kept_bytes: int | None = None
    """The level at which it closed, less that at which it opened."""
    kernels: tuple[Kernel, ...] | None = dataclasses.field(default=None, repr=False)
    """Its own, without those of the ranges inside it."""
    measured: Measured | None = dataclasses.field(default=None, repr=False)
    kind: Role = "range"
    phase: Phase = "forward"
    parts: tuple[RangePath, ...] = dataclasses.field(default=(), repr=False)
    """For a mixed row, the ranges whose work it holds. For a shape, the model."""

    @property
    def stem(self) -> str:
        """Its name without its phase."""
        return self.path[-1].removesuffix(suffix_of(self.phase))

    @property
    def steady_count(self) -> int:
        return self.count - self.first_count

    @property
    def is_in_other_rows(self) -> bool:
        """Whether it is garbage collection beside a device's clock, which runs on during a collection.

        If the device runs out of work, the other rows hold that wait. If not, the collection costs nothing.
        """
        return self.kind == "garbage" and self.share is None

    @property
    def part_in_parent(self) -> float:
        """How much of its time lies within its parent's, from 0 to 1."""
        return max(1 - self.overlapped_ms / self.total_ms, 0) if self.total_ms else 1


@dataclasses.dataclass(frozen=True)
class Compilations:
    """How long torch has compiled while timing was on."""

    total_ms: float = 0.0
    later_count: int = 0
    later_ms: float = 0.0
    """These two are of the compilations after the first step."""
    last_step: int | None = None
    """How many steps, or with none outermost calls, had been timed before the last of those."""


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a record is of. It holds no arguments or variables, since those can hold secrets."""

    script: str | None = None
    python: str | None = None
    torch: str | None = None
    compat_nvtx: str | None = None
    device: str | None = None
    threads: int | None = None
    exit_status: int | None = None
    """That of the whole job, which only ``compat-nvtx run`` knows."""
    is_a_trace: bool = False
    """Whether it was read from a trace of torch's profiler. A device's times are then sums of kernels."""


@dataclasses.dataclass(frozen=True)
class Record:
    """None stands for what is not known."""

    rows: tuple[Row, ...]
    overflow: int = 0
    """Calls past the limits on paths and depth."""
    skipped: int = 0
    """Calls that CUDA could not time."""
    steps: str | None = None
    rank: int | None = None
    unfinished: int = 0
    """Calls whose end the device had not reached when the report at exit gave up."""
    has_package: bool = False
    """Whether the process has loaded a package of AOTInductor, whose ranges are not among the rows."""
    step_count: int = 0
    untimed_device: str | None = None
    """The kind of device, if any, on which the rows have only the time of launching the work."""
    whole_step: Row | None = None
    """Its totals hold all the time of the steps. Its averages leave out evaluation and rollouts."""
    step_log: tuple[Step, ...] = dataclasses.field(default=(), repr=False)
    """A long run has a sample of its steps."""
    wall_time: WallTime | None = None
    overhead: Overhead | None = None
    hot_lines: tuple[HotLine, ...] = ()
    generation: Generation | None = None
    """Only ``--auto`` knows these four."""
    compilations: Compilations | None = None
    origin: Origin | None = None
    costs: Costs | None = None
    ending: Ending | None = None
    compiler_events: tuple[CompilerEvent, ...] = ()
    world_size: int | None = None
    timeline: tuple[DeviceTimeline, ...] = ()
    """A trace of a GPU has one for each device."""

    @property
    def steps_in_rows(self) -> int:
        """Fewer than ``step_count``, which is the host's, if the device never gave the last steps' times."""
        if self.whole_step is not None and self.whole_step.clock != "cpu":
            return min(self.whole_step.count, self.step_count)
        return self.step_count

    def has_something(self) -> bool:
        return bool(self.rows or self.skipped or self.unfinished or self.has_package)

    @property
    def is_a_trace(self) -> bool:
        return self.origin is not None and self.origin.is_a_trace

    def has_inputs(self) -> bool:
        """Return whether the sizes of its models' inputs were logged."""
        return any(step.inputs for step in self.step_log)

    def has_costs(self) -> bool:
        return self.costs is not None and any(row.measured for row in self.rows)


def row_of_times(path: RangePath, steady_times: Iterable[float], **fields: Any) -> Row:
    """Return a row with the quantiles of these calls.

    Unless ``fields`` say more, they are all of its calls.
    """
    times = sorted(steady_times)
    total, samples = sum(times), min(len(times), MAX_SAMPLES)
    row = Row(
        path=path,
        count=len(times),
        total_ms=total,
        self_ms=total,
        mean_ms=total / len(times) if times else None,
        median_ms=statistics.median(times) if times else None,
        p95_ms=times[math.ceil(len(times) * 95 / 100) - 1] if times else None,
        share=None,
        first_count=0,
        first_ms=0,
        compile_ms=0,
        clock="cpu",
        steady_ms=total,
        samples_ms=tuple(times[int((index + 0.5) * len(times) / samples)] for index in range(samples)),
        slowest_ms=tuple(times[-MAX_SLOWEST:]),
    )
    return dataclasses.replace(row, **fields)


def in_tree_order(paths: Iterable[RangePath]) -> Iterator[RangePath]:
    """Each path after its parent; siblings stay in their order."""
    children = defaultdict(list)
    for path in paths:
        children[path[:-1]].append(path)
    pending = list(reversed(children[()]))
    while pending:
        path = pending.pop()
        yield path
        pending += reversed(children[path])


def unmeasured(rows: Iterable[Row]) -> list[Row]:
    """The ranges that have run, and have no costs."""
    return [
        row for row in rows if row.count and row.measured is None and row.kind not in ("garbage", "outside")
    ]


def top_rows(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if len(row.path) == 1]


def with_shares(rows: Sequence[Row]) -> tuple[Row, ...]:
    by_path = {row.path: row for row in rows}
    has_a_device = any(row.clock != "cpu" for row in rows)
    in_others = {row.path for row in rows if row.kind == "garbage" and has_a_device}
    of_all = sum(row.steady_ms for row in top_rows(rows) if row.path not in in_others)

    def share(row: Row) -> float | None:
        parent = by_path.get(row.path[:-1])
        if row.unsplit_count or (parent and parent.unsplit_count) or row.path in in_others:
            return None
        whole = parent.steady_ms if parent else of_all
        return min(row.steady_ms / whole, 1.0) if whole else 0.0

    return tuple(dataclasses.replace(row, share=share(row)) for row in rows)
