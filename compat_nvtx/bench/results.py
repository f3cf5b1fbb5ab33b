"""Benchmark results, and their files."""

import dataclasses
import json
import os
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from .. import files
from ..errors import InputError
from ..files import FilePath
from ..records import from_json
from ..tables import duration, printable
from .session import SessionData

_KIND = "benchmark"
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class PerfResult:
    """Times are seconds per call. None stands for what cannot be known, or was not given."""

    name: str
    samples: int
    median_seconds: float
    iqr_seconds: float | None
    """The spread: the interquartile range of the samples."""
    mean_seconds: float
    min_seconds: float
    max_seconds: float
    throughput: float | None
    """Items per second, at the median."""
    session: SessionData
    first_call_seconds: float | None = None
    """It holds the compilation or the engine build, if the callable had not run before."""
    peak_cpu_bytes: int | None = None
    peak_gpu_bytes: int | None = None
    engine_load_seconds: float | None = None
    engine_file_bytes: int | None = None

    def __str__(self) -> str:
        times = (self.median_seconds, self.iqr_seconds, self.first_call_seconds)
        median, spread, first = (" ".join(duration(time).split()) for time in times)
        name = printable(self.name)
        return f"{name}: median {median}, IQR {spread}, {self.samples:,} samples, first call {first}"


@dataclasses.dataclass(frozen=True)
class _Record:
    results: tuple[PerfResult, ...]


def from_samples(
    name: str, samples: Sequence[float], session: SessionData, items_per_call: float = 1
) -> PerfResult:
    median = statistics.median(samples)
    quartiles = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else None
    return PerfResult(
        name=name,
        samples=len(samples),
        median_seconds=median,
        iqr_seconds=quartiles[2] - quartiles[0] if quartiles else None,
        mean_seconds=statistics.fmean(samples),
        min_seconds=min(samples),
        max_seconds=max(samples),
        throughput=items_per_call / median if median else None,
        session=session,
    )


def _checked(content: object, where: str) -> list[PerfResult]:
    results = from_json(_Record, content, where).results
    for name, count in Counter(result.name for result in results).items():
        if count > 1:
            raise InputError(f"{where} has {count} results named {name!r}; give each its own name=")
    for result in results:
        if result.median_seconds < 0 or (result.iqr_seconds or 0) < 0:
            raise InputError(f"{where} has a negative time for {result.name!r}")
    return list(results)


def _as_dicts(results: PerfResult | Iterable[PerfResult]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(each) for each in ([results] if isinstance(results, PerfResult) else results)]


def write_json(path: FilePath, results: PerfResult | Iterable[PerfResult]) -> None:
    """A versioned record, for ``read_json`` and ``compat-nvtx compare``.

    >>> from compat_nvtx import bench
    >>> result = bench.measure(lambda: sum(range(100)), iters=5, name="sum")
    >>> bench.write_json("record.json", result)
    """
    content = {"results": _as_dicts(results)}
    _checked(content, "the record to write")  # so that what is written can be read
    files.write_json(path, files.versioned(_KIND, FORMAT_VERSION, content))


def read_json(path: FilePath) -> list[PerfResult]:
    """The results in a file of ``write_json``.

    >>> from compat_nvtx import bench
    >>> result = bench.measure(lambda: sum(range(100)), iters=5, name="sum")
    >>> bench.write_json("record.json", result)
    >>> bench.read_json("record.json") == [result]
    True
    """
    return _checked(
        files.read_versioned(path, _KIND, FORMAT_VERSION), f"the damaged record {os.fspath(path)}"
    )


def write_csv(path: FilePath, results: PerfResult | Iterable[PerfResult]) -> None:
    """A row for each result, with its session in the last columns.

    >>> from compat_nvtx import bench
    >>> result = bench.measure(lambda: sum(range(100)), iters=5, name="sum")
    >>> bench.write_csv("record.csv", [result])
    """
    own = [field.name for field in dataclasses.fields(PerfResult) if field.name != "session"]
    shared = [field.name for field in dataclasses.fields(SessionData)]
    rows = []
    for result in _as_dicts(results):
        cells = result | result["session"]
        cells["gpus"] = None if cells["gpus"] is None else json.dumps(cells["gpus"])
        rows.append([cells[column] for column in own + shared])
    files.write_csv(path, own + shared, rows)
