"""Derive a step's FLOPs and MFU from the profiled steps and the step log. Nothing is ever scaled."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from .costs import Costs, Flops, Kernel, ProfiledStep, StepWork
from .rows import Record
from .step_log import LIKE, Step


def profiled_step(number: int, kernels: Iterable[tuple[Kernel, float, bool]]) -> ProfiledStep:
    """Add up a step's FLOPs. Each kernel comes with its range's calls, and whether that range recomputes."""
    own = Counter[tuple[str, int | None]]()
    recomputed, is_whole = 0, True
    for kernel, calls, is_recomputed in kernels:
        if kernel.flops is None:
            is_whole = False
        elif kernel.flops:
            flops = round(kernel.flops * calls)
            again = flops if is_recomputed else round(flops * kernel.recomputed)
            recomputed += again
            own[kernel.kind_of_peak, kernel.device_index] += flops - again
    flops_by_kind = tuple(Flops(kind, device, count) for (kind, device), count in own.items() if count)
    return ProfiledStep(number, flops_by_kind, recomputed, is_whole)


def with_step_work(record: Record) -> Record:
    """Return the record with its step's FLOPs and MFU. Call it again whenever the peaks have changed."""
    if (costs := record.costs) is None:
        return record
    if not costs.profiled:  # an MFU that was stored without them would be of other peaks
        step = costs.step and dataclasses.replace(costs.step, mfu=None)
    else:
        first = costs.profiled[0]
        is_exact = not costs.inputs_vary and all(each.total == first.total for each in costs.profiled)
        mfu, share = _mfu(costs, record.step_log)
        step = StepWork(
            flops=first.total if is_exact else None,
            recomputed_flops=first.recomputed if is_exact else 0,
            mfu=mfu,
            is_whole=all(each.is_whole for each in costs.profiled),
            is_estimate=not is_exact,
            share_of_steps=share,
        )
    return dataclasses.replace(record, costs=dataclasses.replace(costs, step=step))


def like_steps(step: Step, log: Sequence[Step]) -> list[Step]:
    """Return the steady steps that have this one's ranges, and inputs of about its sizes."""
    return [each for each in log if each.is_steady and each.is_like(step)]


def _mfu(costs: Costs, log: Sequence[Step]) -> tuple[float | None, float]:
    """Return the MFU of the steady steps that are like a profiled one, and their share of all
    steady steps.
    """
    logged = {step.number: step for step in log}
    samples = [(logged[each.number], each) for each in costs.profiled if each.number in logged]
    at_the_peak: dict[Step, float] = {}
    for step, profiled in samples:
        twins = [other for other_step, other in samples if other_step.inputs == step.inputs]
        if not all(math.isclose(profiled.total, other.total, rel_tol=LIKE) for other in twins):
            continue  # the work depends on something that the log does not see, such as a growing cache
        if (milliseconds := _ms_at_the_peak(profiled, costs)) is not None:
            for each in like_steps(step, log):
                if each not in at_the_peak or each.inputs == step.inputs:
                    at_the_peak[each] = milliseconds
    if not (taken := sum(step.ms for step in at_the_peak)):
        return None, 0
    return sum(at_the_peak.values()) / taken, len(at_the_peak) / sum(step.is_steady for step in log)


def _ms_at_the_peak(step: ProfiledStep, costs: Costs) -> float | None:
    """Return how long the step's FLOPs would take at the peak, as a mean over the devices that multiply."""
    seconds = 0.0
    for flops in step.flops:
        if (rate := costs.peak_rate(flops.kind, flops.device_index)) is None:
            return None
        seconds += flops.count / rate
    devices = {flops.device_index for flops in step.flops} - {None}
    return seconds * 1e3 / max(len(devices), 1) or None
