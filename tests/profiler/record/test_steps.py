"""A step's FLOPs and MFU, from profiled steps and a log that are made by hand."""

import dataclasses

import pytest

from compat_nvtx.profiler.record.costs import Costs, Flops, Kernel, Peak, ProfiledStep
from compat_nvtx.profiler.record.rows import Record
from compat_nvtx.profiler.record.step_log import RangeTime, Step
from compat_nvtx.profiler.record.steps import profiled_step, with_step_work

PEAKS = (Peak("float32", 1e6, ""),)  # 1,000 FLOPs in a millisecond
MATMUL = Kernel("aten::mm", (), (), ("float32",), "cpu", 1, 1000, 100, 1.0, ())


def work_of(flops, steps, peaks=PEAKS):
    """``flops`` are by the number of a profiled step. Each of the ``steps`` is a time and a length."""
    log = tuple(Step(number, ms, number not in flops, (), (size,)) for number, (ms, size) in enumerate(steps))
    profiled = tuple(
        ProfiledStep(number, (Flops("float32", None, count),), 0, True) for number, count in flops.items()
    )
    costs = Costs(peaks=peaks, profiled=profiled, inputs_vary=len({size for _, size in steps}) > 1)
    return with_step_work(Record((), step_log=log, costs=costs)).costs.step


def test_steps_that_agree_are_exact_and_the_profiled_ones_time_is_left_out():
    work = work_of({0: 1000, 2: 1000}, [(90, 8), (4, 8), (90, 8), (4, 8)])
    assert (work.flops, work.is_estimate, work.mfu, work.share_of_steps) == (1000, False, 0.25, 1)


def test_the_mfu_is_of_the_steps_that_are_like_a_profiled_one():
    work = work_of({0: 1000}, [(90, 100), (2, 105), (2, 95), (50, 120), (50, 400)])
    assert (work.flops, work.is_estimate, work.mfu, work.share_of_steps) == (None, True, 0.5, 0.5)


def test_each_profiled_step_brings_its_own_like_steps():
    work = work_of({0: 1000, 1: 9000}, [(90, 100), (90, 300), (5, 100), (15, 300)])
    assert (work.mfu, work.share_of_steps) == (0.5, 1)


@pytest.mark.parametrize(
    "work",
    [
        work_of({0: 1000}, [(90, 100), (2, 200)]),
        work_of({0: 1000, 1: 2000}, [(90, 1), (90, 1), (2, 1)]),
        work_of({0: 1000}, [(90, 1), (2, 1)], peaks=()),
    ],
    ids=["no like step", "other work for the same inputs", "no peak"],
)
def test_there_is_no_mfu(work):
    assert work.mfu is None


def test_a_step_with_other_ranges_is_not_alike():
    step = Step(1, 1, ranges=(RangeTime(("model",), 1),), inputs=(8,))
    assert step.is_like(dataclasses.replace(step, number=2, ms=9))
    assert not step.is_like(dataclasses.replace(step, ranges=(*step.ranges, RangeTime(("save",), 1))))


def test_a_profiled_step_sets_recomputing_apart_and_is_a_lower_bound_with_an_unknown_kernel():
    step = profiled_step(2, [(MATMUL, 3, False), (MATMUL, 1, True)])
    assert (step.total, step.recomputed, step.is_whole) == (3000, 1000, True)
    assert not profiled_step(2, [(dataclasses.replace(MATMUL, flops=None), 1, False)]).is_whole
