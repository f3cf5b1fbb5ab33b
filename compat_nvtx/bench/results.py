"""Summarize benchmark samples, and save and load the results."""

import dataclasses
import json
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from ..profiler.record import benchmarks
from ..profiler.record.benchmarks import PerfResult, SessionData
from ..util import files
from ..util.files import FilePath


def from_samples(
    name: str, samples: Sequence[float], session: SessionData, items_per_call: float = 1
) -> PerfResult:
    """Compute the statistics of ``samples``, which are in seconds per call."""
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


def _as_dicts(results: PerfResult | Iterable[PerfResult]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(each) for each in ([results] if isinstance(results, PerfResult) else results)]


def write_json(path: FilePath, results: PerfResult | Iterable[PerfResult]) -> None:
    """Save results as versioned JSON, which ``read_json`` and ``compat-nvtx compare`` can read.

    Args:
        path: The file to write.
        results: One result of ``measure``, or several.

    >>> from compat_nvtx import bench
    >>> result = bench.measure(lambda: sum(range(100)), iters=5, name="sum")
    >>> bench.write_json("record.json", result)
    """
    content = {"results": _as_dicts(results)}
    benchmarks.checked(content, "the record to write")  # Never write a file that cannot be read back.
    files.write_json(path, files.versioned(benchmarks.KIND, benchmarks.FORMAT_VERSION, content))


def read_json(path: FilePath) -> list[PerfResult]:
    """Load the results that ``write_json`` has saved.

    Args:
        path: The file to read.

    >>> from compat_nvtx import bench
    >>> result = bench.measure(lambda: sum(range(100)), iters=5, name="sum")
    >>> bench.write_json("record.json", result)
    >>> bench.read_json("record.json") == [result]
    True
    """
    return benchmarks.from_file(files.read_json(path))


def write_csv(path: FilePath, results: PerfResult | Iterable[PerfResult]) -> None:
    """Save results as CSV, with one row per result and the machine's description in the last columns.

    Args:
        path: The file to write.
        results: One result of ``measure``, or several.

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
