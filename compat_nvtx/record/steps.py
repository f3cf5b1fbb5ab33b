"""What one step does: which rows are in it and how often, its FLOPs, and its MFU."""

import dataclasses
from collections import Counter
from typing import NamedTuple

from ..kinds import RangePath
from .costs import StepWork
from .rows import Record, Row


class CallsInAStep(NamedTuple):
    row: Row
    calls: float
    is_rare: bool


def calls_in_a_step(record: Record, steps: int) -> list[CallsInAStep]:
    """Each measured row, with its calls and whether they are rare, however long the run was."""
    found: dict[RangePath, CallsInAStep] = {}
    has_a_step = any(row.measured and row.measured.calls_in_step for row in record.rows)
    for row in record.rows:
        if not (row.measured and row.count):
            continue
        parent = found.get(row.path[:-1])
        if row.measured.calls_in_step:
            found[row.path] = CallsInAStep(row, row.measured.calls_in_step, is_rare=False)
        elif parent is None or row.kind == "shape":
            is_rare = has_a_step or row.count / steps <= 0.5
            found[row.path] = CallsInAStep(row, 1 if is_rare else round(row.count / steps), is_rare)
        elif (has_a_step and not parent.is_rare) or (_is_steady(parent.row) and not _is_steady(row)):
            found[row.path] = CallsInAStep(
                row, 0, parent.is_rare
            )  # it is no part of its parent's measured call
        else:
            found[row.path] = CallsInAStep(row, parent.calls * row.count / parent.row.count, parent.is_rare)
    return list(found.values())


def _is_steady(row: Row) -> bool:
    return row.measured is not None and row.measured.is_steady


def step_ms(record: Record) -> float | None:
    """The mean time of a steady step. An evaluation or a prefill is no part of that."""
    step = record.whole_step
    if step is None or step.mean_ms is None:
        return None
    if record.origin is not None and record.origin.is_a_trace:
        return (step.host_ms or 0) / step.count
    return record.usual_step_ms or step.mean_ms


def with_step_work(record: Record) -> Record:
    """Call it again whenever the peaks have changed."""
    if record.costs is None or not record.has_costs() or not record.step_count:
        return record
    usual = [each for each in calls_in_a_step(record, record.step_count) if each.calls and not each.is_rare]
    own, at_timed_sizes, recomputed, is_whole = 0.0, Counter[str](), 0.0, not record.costs.is_partial
    work = [(row.kernels or (), row, calls) for row, calls, _ in usual]
    recomputing = {row.path for row in record.rows if row.phase == "recompute"}
    for kernels, row, calls in [*work, (record.costs.kernels, None, 1)]:
        is_recomputed = row is not None and any(
            row.path[: depth + 1] in recomputing for depth in range(len(row.path))
        )
        timed_scale = row.measured.timed_scale if row is not None and row.measured else 1
        for kernel in kernels:
            is_whole &= kernel.flops is not None
            flops, again = (kernel.flops or 0) * calls, 1 if is_recomputed else kernel.recomputed
            recomputed += flops * again
            own += flops * (1 - again)
            at_timed_sizes[kernel.kind_of_peak] += round(flops * (1 - again) * timed_scale)
    if not usual:
        return record
    peaks, time = {peak.kind: peak.per_second for peak in record.costs.peaks}, step_ms(record)
    mfu = None
    if time and own and all(peaks.get(kind) for kind in +at_timed_sizes):
        mfu = sum(flops / peaks[kind] for kind, flops in (+at_timed_sizes).items()) / (time / 1e3)
    is_estimate = any(each.row.measured and each.row.measured.is_estimate for each in usual)
    step = StepWork(round(own), round(recomputed), mfu, is_whole, is_estimate)
    return dataclasses.replace(record, costs=dataclasses.replace(record.costs, step=step))
