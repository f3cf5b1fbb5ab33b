"""Define a timing record and its rows."""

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
    """This holds the statistics of all calls of one range, at one place in the tree of ranges.

    A live run or a trace produces the rows, and every report reads them. **First** calls are the warm-up: the
    very first call, and each call during which torch compiled or costs were measured. The others are
    **steady**.
    """

    path: tuple[str, ...]
    count: int
    """This is 0 for a range that is still open, or that began outside the timed steps."""
    total_ms: float
    """This is the time of all calls, including the first calls."""
    self_ms: float
    """This is the total without compilation, and without nested ranges that run on the same streams."""
    mean_ms: float | None
    """The mean, median and p95 cover only steady calls, and are None if there were none."""
    median_ms: float | None
    p95_ms: float | None
    share: float | None
    """This is its share, from 0 to 1, of its parent's ``steady_ms``, or of all top-level rows' if it has no
    parent. It is None if CUDA graph replays hide its time, or if it ``is_in_other_rows``.
    """
    first_count: int
    """This counts the first calls, whose total time is ``first_ms``."""
    first_ms: float
    compile_ms: float
    """This is the part of ``first_ms`` in which torch compiled."""
    clock: Clock
    host_ms: float | None = None
    """This is the total by the host's clock, if that is known."""
    unsplit_count: int = 0
    """This counts further calls in CUDA graph replays. Their time is in the row ``(CUDA graph replay)``."""
    estimated_count: int = 0
    """This is the part of ``count`` that ran in replays, and was given the time of a sampled replay."""
    steady_ms: float = 0.0
    """This is what the total would be if every call had been steady. Shares are computed from it."""
    overlapped_ms: float = 0.0
    """This is the time on other CUDA streams than the parent's, or on another thread than the steps'."""
    samples_ms: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """These are the times of up to 32 steady calls, evenly spaced from the fastest to the slowest."""
    slowest_ms: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """These are the times of the three slowest steady calls, in ascending order."""
    flops: int | None = None
    """This and the next three fields describe one call, including nested ranges. Each is None if costs were
    not measured or its value is unknown.
    """
    bytes_moved: int | None = None
    peak_bytes: int | None = None
    """This is the most memory that the call held above what was in use at its start."""
    kept_bytes: int | None = None
    """This is the memory in use at the call's end, minus that at its start."""
    kernels: tuple[Kernel, ...] | None = dataclasses.field(default=None, repr=False)
    """These are the range's own kernels, without those of nested ranges."""
    measured: Measured | None = dataclasses.field(default=None, repr=False)
    kind: Role = "range"
    phase: Phase = "forward"
    parts: tuple[RangePath, ...] = dataclasses.field(default=(), repr=False)
    """A mixed row lists the ranges whose work it holds. A shape row lists its model."""

    @property
    def stem(self) -> str:
        """Return the row's name without a phase suffix such as " (backward)"."""
        return self.path[-1].removesuffix(suffix_of(self.phase))

    @property
    def steady_count(self) -> int:
        return self.count - self.first_count

    @property
    def is_in_other_rows(self) -> bool:
        """Return whether this is garbage collection in a run that is timed by a device's clock.

        That clock keeps running during a collection. If the device runs out of work, the other rows hold that
        wait. If not, the collection costs nothing.
        """
        return self.kind == "garbage" and self.share is None

    @property
    def part_in_parent(self) -> float:
        """Return the fraction of its time that its parent's time includes, from 0 to 1."""
        return max(1 - self.overlapped_ms / self.total_ms, 0) if self.total_ms else 1


@dataclasses.dataclass(frozen=True)
class Compilations:
    """This records how long torch compiled while timing was on."""

    total_ms: float = 0.0
    later_count: int = 0
    later_ms: float = 0.0
    """These two cover the compilations after the first step."""
    last_step: int | None = None
    """This counts the steps timed before the last of those, or the outermost calls if there are no steps."""


@dataclasses.dataclass(frozen=True)
class Origin:
    """This says what was run, and on what. It omits arguments and variables, which can hold secrets."""

    script: str | None = None
    python: str | None = None
    torch: str | None = None
    compat_nvtx: str | None = None
    device: str | None = None
    threads: int | None = None
    exit_status: int | None = None
    """This is the whole job's exit status, which only ``compat-nvtx run`` knows."""
    is_a_trace: bool = False
    """This is True if it was read from a profiler's trace. Device times are then sums of kernel times."""


@dataclasses.dataclass(frozen=True)
class Record:
    """This is the profile of one process: a ``Row`` for each range, and facts about the whole run.

    A live run or a trace produces it, ``--json`` saves it, and every report and comparison is computed from
    records alone. The rows list parents before their children. None always means unknown.
    """

    rows: tuple[Row, ...]
    overflow: int = 0
    """This counts the calls past the limits on the number of paths and their depth."""
    skipped: int = 0
    """This counts the calls that CUDA could not time."""
    steps: str | None = None
    rank: int | None = None
    unfinished: int = 0
    """This counts the calls that the device had not finished when the report at exit stopped waiting."""
    has_package: bool = False
    """This is True if the process loaded an AOTInductor package, whose ranges are not among the rows."""
    step_count: int = 0
    untimed_device: str | None = None
    """This is the type of device, if any, for which the rows time only the launch of the work."""
    whole_step: Row | None = None
    """This row times whole steps. Its totals include evaluation and rollouts, and its averages do not."""
    step_log: tuple[Step, ...] = dataclasses.field(default=(), repr=False)
    """A long run logs only a sample of its steps."""
    wall_time: WallTime | None = None
    overhead: Overhead | None = None
    hot_lines: tuple[HotLine, ...] = ()
    generation: Generation | None = None
    """These four fields are set only under ``--auto``."""
    compilations: Compilations | None = None
    origin: Origin | None = None
    costs: Costs | None = None
    ending: Ending | None = None
    compiler_events: tuple[CompilerEvent, ...] = ()
    world_size: int | None = None
    timeline: tuple[DeviceTimeline, ...] = ()
    """A record from a GPU trace has one timeline for each device."""

    @property
    def steps_in_rows(self) -> int:
        """Return how many steps the rows cover.

        That is fewer than the host's ``step_count`` if the device never reported the last steps' times.
        """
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
    """Return a row for steady calls with these times. They are all its calls unless ``fields`` say more."""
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
    """Yield the paths depth first, each after its parent. Siblings keep their order."""
    children = defaultdict(list)
    for path in paths:
        children[path[:-1]].append(path)
    pending = list(reversed(children[()]))
    while pending:
        path = pending.pop()
        yield path
        pending += reversed(children[path])


def unmeasured(rows: Iterable[Row]) -> list[Row]:
    """Return the rows of the ranges that ran but have no costs."""
    return [
        row for row in rows if row.count and row.measured is None and row.kind not in ("garbage", "outside")
    ]


def top_rows(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if len(row.path) == 1]


def whole_ms(rows: Iterable[Row]) -> float:
    """Return the time that top-level shares are of: that of the steps if known, or else of all ranges."""
    tops = top_rows(rows)
    is_of_steps = any(row.kind == "outside" for row in tops)
    return sum(row.steady_ms * (row.part_in_parent if is_of_steps else 1) for row in tops)


def with_shares(rows: Sequence[Row]) -> tuple[Row, ...]:
    """Return the rows with their ``share`` computed from their steady times."""
    by_path = {row.path: row for row in rows}
    has_a_device = any(row.clock != "cpu" for row in rows)
    in_others = {row.path for row in rows if row.kind == "garbage" and has_a_device}
    of_all = whole_ms(row for row in rows if row.path not in in_others)

    def share(row: Row) -> float | None:
        parent = by_path.get(row.path[:-1])
        if row.unsplit_count or (parent and parent.unsplit_count) or row.path in in_others:
            return None
        whole = parent.steady_ms if parent else of_all
        return min(row.steady_ms / whole, 1.0) if whole else 0.0

    return tuple(dataclasses.replace(row, share=share(row)) for row in rows)
