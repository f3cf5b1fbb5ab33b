"""Define the FLOPs, bytes and memory that ``--costs`` adds to a record. None always means unknown."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from ...kinds import RangePath

BYTES, TF32 = "bytes", "tf32"
Route = Literal["transfer", "communication"]
"""This says where data goes if it leaves the device's own memory: over the bus, or to other ranks."""
_KIND_OF_PEAK = re.compile(
    r"bytes|tf32|bfloat16|float(16|32|64)|float[48]_\w+|complex(32|64|128)|q?u?int\d+|bool"
)


def dtype_of(dtypes: Sequence[str]) -> str:
    """Return the dtype that a kernel multiplies in, given the dtypes of its tensors."""
    return next((each for each in dtypes if "float" in each), next(iter(dtypes), "float32"))


@dataclasses.dataclass(frozen=True)
class Kernel:
    """This is a kernel or an eager op. Its figures are totals over its launches in one call of a range."""

    name: str
    ops: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]
    """``shapes`` and ``dtypes`` describe its largest tensors, eight at most."""
    device: str | None
    count: float
    flops: int | None
    bytes_moved: int | None
    time_ms: float | None
    lines: tuple[str, ...]
    """These are the source lines that it came from, each as ``FILE:LINE``."""
    is_compiled: bool = False
    """This is True if it ran in a compiled graph."""
    is_tf32: bool = False
    route: Route | None = None
    recomputed: float = 0
    """This is the share of its FLOPs that repeats work of the forward pass."""
    device_index: int | None = None
    """This is the index of the GPU that it ran on."""

    @property
    def kind_of_peak(self) -> str:
        return TF32 if self.is_tf32 else dtype_of(self.dtypes)

    def times(self, factor: float) -> "Kernel":
        """Return a copy with its count, FLOPs, bytes and time multiplied by ``factor``."""
        return dataclasses.replace(
            self,
            count=round(self.count * factor, 9),
            flops=None if self.flops is None else round(self.flops * factor),
            bytes_moved=None if self.bytes_moved is None else round(self.bytes_moved * factor),
            time_ms=None if self.time_ms is None else round(self.time_ms * factor, 6),
        )


@dataclasses.dataclass(frozen=True)
class Measured:
    """This holds the details of a range's profiled call that have no field in its ``Row``."""

    known_flops: int
    known_bytes: int
    """These two include nested ranges. They are lower bounds, as they omit kernels of unknown cost."""
    graphs: tuple[Kernel, ...]
    """These are the compiled graphs whose first kernel is in this range. Their lines mark graph breaks."""
    is_steady: bool
    """This is False if only its first call was profiled, or one during which torch compiled."""
    host_ms: float
    """This is the range's self time in that call, by the host's clock."""
    slowest_line: str | None
    """This is the source line at which the host spent the most of ``host_ms``."""
    calls_in_step: float = 0
    """This counts its calls in the profiled step that is reported, or is 0 if it was profiled elsewhere."""
    is_evaluation: bool = False
    """This is True if the range is, or is inside, an evaluation, which a step's time and FLOPs omit."""
    is_estimate: bool = False
    """This is True if its costs are only a sample, since its calls differ in their inputs or their work."""
    flops_range: tuple[int, ...] = ()
    """These are the fewest and the most FLOPs of the profiled calls, if those differ."""
    syncs: tuple[Kernel, ...] = ()
    """These are the range's own waits for the device, each with its op and its line."""
    inputs: tuple[int, ...] = ()
    """For a model, these are the dimensions of the tensors that its first profiled call was given."""


@dataclasses.dataclass(frozen=True)
class Held:
    """This is a number of bytes of memory, with the range and the line that it is attributed to."""

    path: RangePath
    size: int
    line: str | None = None
    caller: str | None = None
    """This is the user's own line, in another file, that led to ``line``."""


@dataclasses.dataclass(frozen=True)
class Part:
    """This is a named number of bytes, such as one kind of tensor or one device's peak."""

    name: str
    size: int


@dataclasses.dataclass(frozen=True)
class Growth:
    """This describes a leak: memory that grows with every step."""

    held: Held
    """This is the memory that each step adds. Its line is None if the allocation was not located."""
    is_exact: bool
    is_held_by_a_graph: bool = False


@dataclasses.dataclass(frozen=True)
class Level:
    """This is the memory in use at the start of a step, and the highest that was read during it."""

    step: int
    at_start: int
    highest: int


@dataclasses.dataclass(frozen=True)
class Memory:
    """This describes the peak of tensor memory, what held it, and any leak. Sizes are in bytes.

    Under ``run --costs``, the peak is the whole job's. The breakdown comes from the profiled step that used
    the most memory.
    """

    before: int
    peak: Held
    """Its size counts all tensors, including those in ``before``."""
    holders: tuple[Held, ...]
    """These are the allocations that each range made in the step and that were still alive at the peak."""
    levels: tuple[Held, ...]
    """Each of these is the highest memory use in one of 200 equal slices of the step's time on the host."""
    device: str = ""
    """This is a name such as "cuda:1". It is empty if there was only one device of that type."""
    other_devices: tuple[Part, ...] = ()
    """These are the other devices' peaks."""
    older: tuple[Part, ...] = ()
    """This breaks down the tensors from before the step that were alive at the peak, as far as known."""
    span_ms: float = 0
    """This is the time that ``levels`` cover, including the overhead of profiling."""
    after: int = 0
    outliving: tuple[Held, ...] = ()
    """These allocations survive the step, and do not just replace an older tensor of the same size."""
    step: int | None = None
    during: Literal["training", "evaluation"] | None = None
    """These two say when the peak came."""
    is_lower_bound: bool = False
    """This is True if the real peak may be higher. A CPU's allocator does not track its peak, so one inside a
    range of an unprofiled step goes unseen.
    """
    process_peak: int | None = None
    process_peak_step: int | None = None
    """On a CPU, these are the process's highest resident memory, and the step in which that rose most."""
    reserved: int | None = None
    retries: int = 0
    """On a GPU, these are the most that the allocator has reserved, and how often it emptied its cache."""
    growth: Growth | None = None
    over_the_run: tuple[Level, ...] = ()

    def with_each_held(self, changed: Callable[[Held], Held]) -> "Memory":
        """Return a copy with ``changed`` applied to every ``Held`` in it."""
        return dataclasses.replace(
            self,
            peak=changed(self.peak),
            holders=tuple(map(changed, self.holders)),
            levels=tuple(map(changed, self.levels)),
            outliving=tuple(map(changed, self.outliving)),
            growth=self.growth and dataclasses.replace(self.growth, held=changed(self.growth.held)),
        )


@dataclasses.dataclass(frozen=True)
class Flops:
    kind: str
    """This names the peak FLOP/s that they are compared with, such as "bfloat16"."""
    device_index: int | None
    count: int


@dataclasses.dataclass(frozen=True)
class ProfiledStep:
    number: int
    flops: tuple[Flops, ...]
    """These are the model's own FLOPs, without those that it computes again."""
    recomputed: int
    is_whole: bool
    """This is False if some kernels' FLOPs are not known."""
    busy_ms: float | None = None
    """This is how long its busiest GPU computed or copied, if the kernels' times are known."""

    @property
    def total(self) -> int:
        return sum(each.count for each in self.flops)


@dataclasses.dataclass(frozen=True)
class StepWork:
    """This summarises a typical step: its FLOPs, its MFU, and how busy the GPU is."""

    flops: int | None
    """These are the model's own FLOPs in each step. None if the steps differ."""
    recomputed_flops: int
    mfu: float | None
    """This is the share of the peak FLOP/s that the steps like the profiled ones reach, from 0 to 1."""
    is_whole: bool
    """This is False for lower bounds."""
    is_estimate: bool
    """This is True if the profiled steps are only samples."""
    busy: float | None = None
    """This is the share of those steps' time in which the GPU computes or copies."""
    share_of_steps: float = 1
    """This is the share of the steady steps that the MFU covers."""


@dataclasses.dataclass(frozen=True)
class Peak:
    """This is a hardware limit: the peak FLOP/s of one dtype, or the memory bandwidth."""

    kind: str
    """This is a dtype's name for FLOP/s, or "bytes" for bandwidth."""
    per_second: float
    source: str
    device_index: int | None = None
    """This is None if the peak applies to all devices, as it does unless they are different models."""


@dataclasses.dataclass(frozen=True)
class Source:
    line: str
    text: str
    """This is the line's code, with its strings and comments blanked out."""


@dataclasses.dataclass(frozen=True)
class Costs:
    """This holds the results of ``--costs`` that belong to the whole record. Each ``Row`` has its own too."""

    device: str = "cpu"
    """This is the type of device that ``memory`` and ``peaks`` describe."""
    peaks: tuple[Peak, ...] = ()
    memory: Memory | None = None
    kernels: tuple[Kernel, ...] = ()
    graphs: tuple[Kernel, ...] = ()
    syncs: tuple[Kernel, ...] = ()
    """These three hold the work that ran outside every row of the record."""
    sources: tuple[Source, ...] = ()
    notes: tuple[str, ...] = ()
    profiled: tuple[ProfiledStep, ...] = ()
    inputs_vary: bool = False
    step: StepWork | None = None
    """This is derived from ``profiled``, ``inputs_vary`` and the step log."""
    counted_by: str | None = None
    """The loader sets this to the release that wrote the file, if that counted by other rules."""
    is_partial: bool = False
    """This is True if profiling stopped before the end of what it was meant to cover."""

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        return {source.line: source.text for source in self.sources}

    def sources_at(self, lines: Iterable[str | None]) -> list[Source]:
        return [Source(line, self._texts.get(line, "")) for line in lines if line]

    @functools.cached_property
    def _rates(self) -> dict[tuple[str, int | None], float]:
        return {(peak.kind, peak.device_index): peak.per_second for peak in self.peaks if peak.per_second > 0}

    def peak_rate(self, kind: str, device_index: int | None) -> float | None:
        """Return the device's peak FLOP/s for a dtype, or its bytes/s for "bytes", or None if unknown."""
        return self._rates.get((kind, device_index)) or self._rates.get((kind, None))

    def with_given_peaks(self, given: Mapping[str, float]) -> "Costs":
        kept = [peak for peak in self.peaks if peak.kind not in given]
        own = [Peak(kind, float(per_second), "as given") for kind, per_second in given.items()]
        return dataclasses.replace(self, peaks=(*kept, *own))


def check_peaks(given: Mapping[str, float]) -> None:
    for kind, per_second in given.items():
        if not (isinstance(kind, str) and _KIND_OF_PEAK.fullmatch(kind)):
            raise ValueError(f"a peak is for 'bytes' or a dtype's name, such as 'bfloat16', not {kind!r}")
        if type(per_second) not in (int, float) or not 1 <= per_second < math.inf:
            raise ValueError(
                f"the peak for {kind} must be a number of at least 1 a second, not {per_second!r}"
            )
