"""Define the results of ``bench``, and validate files that contain them."""

import dataclasses
from collections import Counter

from ...util.errors import InputError
from ...util.files import JsonFile
from ...util.tables import in_words, printable
from ...util.typed_json import from_json

KIND = "benchmark"
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int | None = None
    capability: str | None = None
    sm_clock_mhz: int | None = None
    max_sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None

    def __str__(self) -> str:
        clocks = f" at {self.sm_clock_mhz} MHz, memory {self.memory_clock_mhz} MHz"
        return self.name + (clocks if self.sm_clock_mhz and self.memory_clock_mhz else "")


@dataclasses.dataclass(frozen=True)
class SessionData:
    """This describes a benchmark's environment. None means unknown, not installed or not requested."""

    start: str
    end: str
    os: str
    cpu: str | None
    cpu_count: int | None
    threads: int
    gpus: tuple[Gpu, ...] | None
    driver: str | None
    cuda: str | None
    cudnn: int | None
    tensorrt: str | None
    torch_tensorrt: str | None
    torch: str
    python: str
    dla_cores: int | None
    implementation: str
    git_commit: str | None
    git_dirty: bool | None
    command: str
    user: str | None = None
    host: str | None = None
    address: str | None = None


@dataclasses.dataclass(frozen=True)
class PerfResult:
    """This is one benchmark's result. Times are seconds per call, and None means unknown or not given."""

    name: str
    samples: int
    median_seconds: float
    iqr_seconds: float | None
    """This is the interquartile range of the samples."""
    mean_seconds: float
    min_seconds: float
    max_seconds: float
    throughput: float | None
    """This is the number of items per second at the median time."""
    session: SessionData
    first_call_seconds: float | None = None
    """This includes compilation or the engine build, if the callable had not run before."""
    peak_cpu_bytes: int | None = None
    peak_gpu_bytes: int | None = None
    engine_load_seconds: float | None = None
    engine_file_bytes: int | None = None

    def __str__(self) -> str:
        def shown(seconds: float | None) -> str:
            return "-" if seconds is None else in_words(seconds * 1e3)

        return (
            f"{printable(self.name)}: median {shown(self.median_seconds)}, IQR {shown(self.iqr_seconds)},"
            f" {self.samples:,} samples, first call {shown(self.first_call_seconds)}"
        )


@dataclasses.dataclass(frozen=True)
class _Record:
    results: tuple[PerfResult, ...]


def checked(content: object, where: str) -> list[PerfResult]:
    """Parse a benchmark record's JSON, and reject duplicate names and negative times."""
    results = from_json(_Record, content, where).results
    for name, count in Counter(result.name for result in results).items():
        if count > 1:
            raise InputError(f"{where} has {count} results named {name!r}; give each its own name=")
    for result in results:
        if result.median_seconds < 0 or (result.iqr_seconds or 0) < 0:
            raise InputError(f"{where} has a negative time for {result.name!r}")
    return list(results)


def from_file(file: JsonFile) -> list[PerfResult]:
    _, content = file.versioned(KIND, FORMAT_VERSION)
    return checked(content, f"the damaged record {file.name}")
