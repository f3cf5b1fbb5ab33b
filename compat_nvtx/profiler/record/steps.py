"""What one step does: which rows are in it and how often, its FLOPs, and its MFU."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...kinds import RangePath
from .costs import Costs, Kernel, StepWork
from .rows import Record, Row, top_rows, unmeasured

_NEARLY_ALL = 0.9


class CallsInAStep(NamedTuple):
    row: Row
    calls: float
    is_rare: bool


def has_a_measured_step(record: Record) -> bool:
    return any(row.measured and row.measured.calls_in_step for row in record.rows)


def calls_in_a_step(record: Record, steps: int) -> list[CallsInAStep]:
    """Each measured row, with its calls and whether they are rare, however long the run was."""
    found: dict[RangePath, CallsInAStep] = {}
    has_a_step = has_a_measured_step(record)
    for row in record.rows:
        if not (row.measured and row.count):
            continue
        parent = found.get(row.path[:-1])
        if row.measured.calls_in_step:
            found[row.path] = CallsInAStep(row, row.measured.calls_in_step, is_rare=False)
        elif parent is None or row.kind == "shape":
            is_rare = has_a_step or row.count / steps <= 0.5
            # A trace has measured every call. Elsewhere, one call more in a longer run must not count.
            calls = row.count / steps if record.is_a_trace else round(row.count / steps)
            found[row.path] = CallsInAStep(row, 1 if is_rare else calls, is_rare)
        elif (has_a_step and not parent.is_rare) or (_is_steady(parent.row) and not _is_steady(row)):
            # It is no part of its parent's measured call.
            found[row.path] = CallsInAStep(row, 0, parent.is_rare)
        else:
            found[row.path] = CallsInAStep(row, parent.calls * row.count / parent.row.count, parent.is_rare)
    return list(found.values())


def _is_steady(row: Row) -> bool:
    return row.measured is not None and row.measured.is_steady


def _is_evaluation(row: Row) -> bool:
    return row.measured is not None and row.measured.is_evaluation


def step_ms(record: Record) -> float | None:
    """The mean time of a steady step. An evaluation is no part of that."""
    step = record.whole_step
    if step is None or step.mean_ms is None:
        return None
    if record.is_a_trace:
        return (step.host_ms or 0) / step.count
    return record.usual_step_ms or step.mean_ms


class _StepFlops:
    def __init__(self) -> None:
        self.own = self.recomputed = 0.0
        self.is_whole = True
        self.timed_by_kind = Counter[tuple[str, int | None]]()
        """The own FLOPs at the size of the timed calls, for each kind of peak and each device."""

    def add(
        self, kernels: Iterable[Kernel], calls: float = 1, timed_scale: float = 1, is_recomputed: bool = False
    ) -> None:
        for kernel in kernels:
            if kernel.flops is None:
                self.is_whole = False
                continue
            flops = kernel.flops * calls
            recomputed = flops if is_recomputed else flops * kernel.recomputed
            self.recomputed += recomputed
            self.own += flops - recomputed
            self.timed_by_kind[kernel.kind_of_peak, kernel.device_index] += round(
                (flops - recomputed) * timed_scale
            )


def _mfu(
    flops: Mapping[tuple[str, int | None], int], costs: Costs, milliseconds: float | None
) -> float | None:
    """The mean over the devices that multiply, each against its own peak."""
    seconds_at_the_peak, devices = 0.0, set[int | None]()
    for (kind, device), count in flops.items():
        if count:
            if (rate := costs.peak_rate(kind, device)) is None:
                return None
            seconds_at_the_peak += count / rate
            devices.add(device)
    if not milliseconds or not devices:
        return None
    return seconds_at_the_peak / (milliseconds / 1e3) / max(len(devices - {None}), 1)


def _shares_of_steps(found: Iterable[CallsInAStep], record: Record) -> dict[RangePath, float | None]:
    """In what share of the steps each row's calls come, since a step's time is the mean of them all.

    None stands for work in some steps, of which it is not known whether they are in that mean.
    """
    shares: dict[RangePath, float | None] = {}
    is_rare: dict[RangePath, bool] = {}
    for each in found:
        path, parent = each.row.path, each.row.path[:-1]
        is_rare[path] = each.is_rare
        goes_with_its_parent = each.row.kind != "shape" and is_rare.get(parent) == each.is_rare
        shares[path] = shares[parent] if goes_with_its_parent else _own_share(each, record)
    return shares


def _own_share(each: CallsInAStep, record: Record) -> float | None:
    row = each.row
    if not each.is_rare:
        whole_steps = record.steps_in_rows - 1  # the last may be only a part of one
        if row.count >= _NEARLY_ALL * each.calls * whole_steps:
            return 1
        return row.count / record.steps_in_rows / each.calls
    if not row.steady_count:
        return 0
    if row.kind == "shape" and record.whole_step is not None:  # such as the prefills of later prompts
        return row.steady_count / max(record.whole_step.steady_count, 1)
    return None


def _recomputed_paths(rows: Iterable[Row]) -> set[RangePath]:
    paths: set[RangePath] = set()
    for row in rows:
        if row.phase == "recompute" or row.path[:-1] in paths:
            paths.add(row.path)
    return paths


def with_step_work(record: Record) -> Record:
    """Call it again whenever the peaks have changed."""
    if record.costs is None or not record.has_costs() or not record.steps_in_rows:
        return record
    found = [each for each in calls_in_a_step(record, record.steps_in_rows) if not _is_evaluation(each.row)]
    if not any(each.calls and not each.is_rare for each in found):
        return record
    shares, recomputed = _shares_of_steps(found, record), _recomputed_paths(record.rows)
    flops, is_estimate, is_uneven = _StepFlops(), False, False
    flops.add(record.costs.kernels)
    for row, calls, _ in found:
        assert row.measured is not None
        kernels, share = row.kernels or (), shares[row.path]
        has_flops = any(kernel.flops != 0 for kernel in kernels)
        if share is None and has_flops:
            flops.is_whole = False
        if not (share and calls):
            continue
        flops.add(kernels, calls * share, row.measured.timed_scale, row.path in recomputed)
        is_estimate |= row.measured.is_estimate or (has_flops and share != 1)
        # Inner rows, such as experts, may only share the same work in another way.
        is_uneven |= row.measured.is_uneven and len(row.path) == 1
    misses_a_range = any(row.count > record.steps_in_rows / 2 for row in unmeasured(top_rows(record.rows)))
    step = StepWork(
        flops=round(flops.own),
        recomputed_flops=round(flops.recomputed),
        mfu=None if is_uneven else _mfu(flops.timed_by_kind, record.costs, step_ms(record)),
        is_whole=flops.is_whole and not (record.costs.is_partial or misses_a_range),
        is_estimate=is_estimate,
    )
    return dataclasses.replace(record, costs=dataclasses.replace(record.costs, step=step))
