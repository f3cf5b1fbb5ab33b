"""Measure a CPU's peak FLOP/s and bandwidth in a separate process, after the job has finished.

Measuring inside the job would start OpenMP, after which a forked child hangs.
"""

import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...util.children import ChildError, run_child
from ...util.signals import ignoring
from ..record.costs import BYTES, Kernel, Peak
from ..record.rows import Record, Row
from ..record.steps import with_step_work

_PROBE = str(Path(__file__).with_name("cpu_probe.py"))
_MATMULS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::convolution")
"""Only these ops can raise a peak, because a user's FLOP formula may not match what the hardware did."""
_LARGER_THAN_CACHES = 128 << 20
_QUICKER_WHEN_STEADY = 1.5
"""If a range is this much faster than its profiled kernels, its steady-state calls had other shapes."""


@dataclasses.dataclass(frozen=True)
class Interpreter:
    """This describes the job's Python and its share of the CPU. It is not saved in output files."""

    executable: str
    packages: str
    """This is the directory that torch was imported from."""
    threads: int
    cores: int


_measured: defaultdict[Interpreter, dict[str, float | None]] = defaultdict(dict)


def with_cpu_peaks(record: Record, interpreter: Interpreter) -> Record:
    """Return the record with any missing CPU peak rates added, if its costs were measured on a CPU."""
    costs = record.costs
    if costs is None or costs.device != "cpu" or not record.has_costs():
        return record
    reached = _reached(record.rows)
    kinds = sorted({BYTES, "float32", *reached} - {peak.kind for peak in costs.peaks})
    source = f"measured on this CPU with {interpreter.threads} thread"
    if interpreter.threads > 1:
        source += "s"
    peaks = [
        Peak(kind, max(per_second, reached.get(kind, 0)), source)
        for kind, per_second in _measure(interpreter, kinds).items()
    ]
    return with_step_work(
        dataclasses.replace(record, costs=dataclasses.replace(costs, peaks=(*peaks, *costs.peaks)))
    )


def _measure(interpreter: Interpreter, kinds: Sequence[str]) -> dict[str, float]:
    known = _measured[interpreter]
    if missing := [kind for kind in kinds if kind not in known]:
        command = [interpreter.executable, _PROBE, interpreter.packages, str(interpreter.cores), *missing]
        # Drop PYTHONPATH so that `run` does not profile the probe.
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        known.update(dict.fromkeys(missing))
        with ignoring(ChildError, IndexError, ValueError):  # the report then says which peaks it lacks
            known.update(json.loads(run_child(command, variables=variables)[-1]))
    return {kind: per_second for kind in kinds if (per_second := known[kind])}


def _reached(rows: Sequence[Row]) -> dict[str, float]:
    """Return the highest rate that the job itself achieved, for each kind of peak that it needs."""
    found = defaultdict[str, float](float)
    for row in rows:
        for kind, per_second in _rates_of(row):
            found[kind] = max(found[kind], per_second)
    return found


def _rates_of(row: Row) -> Iterator[tuple[str, float]]:
    kernels = row.kernels or ()
    speed_up = _speed_up_when_steady(row, kernels)
    for kernel in kernels:
        per_second = speed_up * 1e3 / kernel.time_ms if kernel.time_ms else 0
        if kernel.flops:
            is_trusted = kernel.name in _MATMULS
            yield kernel.kind_of_peak, kernel.flops * per_second if is_trusted else 0
        if kernel.bytes_moved and kernel.bytes_moved >= _LARGER_THAN_CACHES * kernel.count:
            yield BYTES, kernel.bytes_moved * per_second


def _speed_up_when_steady(row: Row, kernels: Sequence[Kernel]) -> float:
    """Return how much faster the profiled kernels must run in steady state to fit in the range's mean."""
    if not row.mean_ms or (row.measured and row.measured.is_estimate):
        return 1
    ratio = sum(kernel.time_ms or 0 for kernel in kernels) / row.mean_ms
    return ratio if 1 < ratio < _QUICKER_WHEN_STEADY else 1
