"""What a timing record holds once costs are measured. Throughout, None stands for what is not known."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from ...kinds import RangePath

BYTES, TF32 = "bytes", "tf32"
Route = Literal["transfer", "communication"]
"""Where a kernel's data goes, if not to the device's own memory: over the bus, or to other ranks."""
_KIND_OF_PEAK = re.compile(
    r"bytes|tf32|bfloat16|float(16|32|64)|float[48]_\w+|complex(32|64|128)|q?u?int\d+|bool"
)


def dtype_of(dtypes: Sequence[str]) -> str:
    """The dtype that a kernel with these tensors multiplies in."""
    return next((each for each in dtypes if "float" in each), next(iter(dtypes), "float32"))


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel or an eager op. The figures are of all its launches in one call of the range."""

    name: str
    ops: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]
    """These two are of its largest tensors, eight at most."""
    device: str | None
    count: float
    flops: int | None
    bytes_moved: int | None
    time_ms: float | None
    lines: tuple[str, ...]
    """Each is ``FILE:LINE``."""
    is_compiled: bool = False
    """Whether it ran in a compiled graph."""
    is_tf32: bool = False
    route: Route | None = None
    recomputed: float = 0
    """The share of its FLOPs that repeats the forward pass's."""
    device_index: int | None = None
    """Which of the GPUs it ran on."""

    @property
    def kind_of_peak(self) -> str:
        return TF32 if self.is_tf32 else dtype_of(self.dtypes)

    def times(self, factor: float) -> "Kernel":
        return dataclasses.replace(
            self,
            count=round(self.count * factor, 9),
            flops=None if self.flops is None else round(self.flops * factor),
            bytes_moved=None if self.bytes_moved is None else round(self.bytes_moved * factor),
            time_ms=None if self.time_ms is None else round(self.time_ms * factor, 6),
        )


@dataclasses.dataclass(frozen=True)
class Measured:
    """What else the measurement of a range has found, for one call."""

    known_flops: int
    known_bytes: int
    """These two are lower bounds, with the ranges inside it. They leave out the kernels that are unknown."""
    graphs: tuple[Kernel, ...]
    """The compiled graphs whose first kernel is the range's own. Their lines are those of graph breaks."""
    is_steady: bool
    """False if only its first call was measured, or one during which torch compiled."""
    host_ms: float
    """The range's own time in that call, by the host's clock."""
    slowest_line: str | None
    """The line at which the host spent the most of that."""
    calls_in_step: float = 0
    """These are its calls in the reported profile of a step. 0 if it was profiled apart from that."""
    is_evaluation: bool = False
    """This is whether it is, or lies in, an evaluation that a step's time and FLOPs leave out."""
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
    """An amount of memory, with the range and the line that it is due to."""

    path: RangePath
    size: int
    line: str | None = None
    caller: str | None = None
    """This is the user's own line, in another file, that led to ``line``."""


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    size: int


@dataclasses.dataclass(frozen=True)
class Growth:
    held: Held
    """What a step adds. It has no line if the place is not known."""
    is_exact: bool
    is_held_by_a_graph: bool = False


@dataclasses.dataclass(frozen=True)
class Level:
    """Of a step, and of those up to the next level's."""

    step: int
    at_start: int
    highest: int


@dataclasses.dataclass(frozen=True)
class Memory:
    """Under ``run --costs``, the peak is the whole job's. The rest is of the fullest measured step."""

    before: int
    peak: Held
    """Its size is that of all tensors, those from ``before`` too."""
    holders: tuple[Held, ...]
    """What each range had allocated in the step, and was still held at the peak."""
    levels: tuple[Held, ...]
    """The highest level in each of 200 equal parts of the step's time on the host."""
    device: str = ""
    """Such as "cuda:1". Empty if there was only one of its kind."""
    other_devices: tuple[Part, ...] = ()
    """Their peaks."""
    older: tuple[Part, ...] = ()
    """What is known of the tensors from before the step that were still held at the peak."""
    span_ms: float = 0
    """The time that ``levels`` cover, with that of the measuring."""
    after: int = 0
    outliving: tuple[Held, ...] = ()
    """What the step has left behind, other than in place of an older tensor of the same size."""
    step: int | None = None
    during: Literal["training", "evaluation"] | None = None
    """These two say when the peak came."""
    is_lower_bound: bool = False
    """A CPU's allocator keeps no peak, so one inside a range of an unprofiled step goes unseen."""
    process_peak: int | None = None
    process_peak_step: int | None = None
    """On a CPU, these are the process's highest resident memory, and the step in which that rose most."""
    reserved: int | None = None
    retries: int = 0
    """On a GPU, these are the most that the allocator has reserved, and how often it emptied its cache."""
    growth: Growth | None = None
    over_the_run: tuple[Level, ...] = ()

    def with_each_held(self, changed: Callable[[Held], Held]) -> "Memory":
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
    """This is the kind of peak that they are held to, such as "bfloat16"."""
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
    """This is the share of the steady steps that the MFU is of."""


@dataclasses.dataclass(frozen=True)
class Peak:
    kind: str
    """A dtype's name for FLOPs, or "bytes"."""
    per_second: float
    source: str
    device_index: int | None = None
    """None if it holds for all devices, as it does unless their boards differ."""


@dataclasses.dataclass(frozen=True)
class Source:
    line: str
    text: str
    """Without its strings and comments."""


@dataclasses.dataclass(frozen=True)
class Costs:
    device: str = "cpu"
    """The kind of device that the memory and the peaks are of."""
    peaks: tuple[Peak, ...] = ()
    memory: Memory | None = None
    kernels: tuple[Kernel, ...] = ()
    graphs: tuple[Kernel, ...] = ()
    syncs: tuple[Kernel, ...] = ()
    """These three ran in no row of the record."""
    sources: tuple[Source, ...] = ()
    notes: tuple[str, ...] = ()
    profiled: tuple[ProfiledStep, ...] = ()
    inputs_vary: bool = False
    step: StepWork | None = None
    """This is derived from the two before it, and from the step log."""
    counted_by: str | None = None
    """The release that has counted these, if its rules were not today's. The loader sets it."""
    is_partial: bool = False
    """Whether a measurement stopped before the end of what it was to measure."""

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        return {source.line: source.text for source in self.sources}

    def sources_at(self, lines: Iterable[str | None]) -> list[Source]:
        return [Source(line, self._texts.get(line, "")) for line in lines if line]

    @functools.cached_property
    def _rates(self) -> dict[tuple[str, int | None], float]:
        return {(peak.kind, peak.device_index): peak.per_second for peak in self.peaks if peak.per_second > 0}

    def peak_rate(self, kind: str, device_index: int | None) -> float | None:
        """The most FLOPs of this dtype, or bytes, that the device can do in a second."""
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
