"""Derive a step's FLOPs and MFU from the profiled steps and the step log. Nothing is ever scaled."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from .costs import Costs, Flops, Kernel, ProfiledStep, StepWork
from .merging import sum_if_known
from .rows import Record
from .step_log import LIKE, Step


def profiled_step(number: int, kernels: Iterable[tuple[Kernel, float, bool]]) -> ProfiledStep:
    """Sum a step's FLOPs. Each kernel comes with its range's call count, and whether that recomputes."""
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
        has_samples = any(
            row.measured and row.measured.is_estimate and row.measured.calls_in_step for row in record.rows
        )
        is_exact = not (costs.inputs_vary or has_samples) and all(
            each.total == first.total for each in costs.profiled
        )
        # Without the sizes of their inputs, no steps are known to be like a sample.
        like = {} if has_samples and not record.has_inputs() else _like_steps(costs, record.step_log)
        steady = sum(each.is_steady for each in record.step_log)
        busy = _share_of_time(like, lambda each: each.busy_ms)
        step = StepWork(
            flops=first.total if is_exact else None,
            recomputed_flops=first.recomputed if is_exact else 0,
            mfu=_share_of_time(like, lambda each: _ms_at_the_peak(each, costs)),
            busy=busy and min(busy, 1),
            is_whole=all(each.is_whole for each in costs.profiled),
            is_estimate=not is_exact,
            share_of_steps=len(like) / max(steady, 1),
        )
    return dataclasses.replace(record, costs=dataclasses.replace(costs, step=step))


def _like_steps(costs: Costs, log: Sequence[Step]) -> dict[Step, ProfiledStep]:
    """Pair each steady step with a profiled one that has its ranges, and inputs of about its sizes."""
    logged = {step.number: step for step in log}
    samples = [(logged[each.number], each) for each in costs.profiled if each.number in logged]
    pairs: dict[Step, ProfiledStep] = {}
    for step, profiled in samples:
        twins = [other for other_step, other in samples if other_step.inputs == step.inputs]
        if not all(math.isclose(profiled.total, other.total, rel_tol=LIKE) for other in twins):
            continue  # the work depends on something that the log does not see, such as a growing cache
        for each in log:
            if each.is_steady and each.is_like(step) and (each not in pairs or each.inputs == step.inputs):
                pairs[each] = profiled
    return pairs


def _share_of_time(
    pairs: dict[Step, ProfiledStep], needed_ms: Callable[[ProfiledStep], float | None]
) -> float | None:
    """Return the total ``needed_ms`` of the profiled steps, as a share of their paired steps' time."""
    needed = sum_if_known(map(needed_ms, pairs.values()))
    taken = sum(step.ms for step in pairs)
    return needed / taken if needed and taken else None


def _ms_at_the_peak(step: ProfiledStep, costs: Costs) -> float | None:
    """Return how long the step's FLOPs would take at the peak, as a mean over the devices that multiply."""
    seconds = 0.0
    for flops in step.flops:
        if (rate := costs.peak_rate(flops.kind, flops.device_index)) is None:
            return None
        seconds += flops.count / rate
    devices = {flops.device_index for flops in step.flops} - {None}
    return seconds * 1e3 / max(len(devices), 1) or None
