"""Steps and calls of varying length are compared like with like."""

from types import SimpleNamespace

import pytest

from compat_nvtx.profiler.record.step_log import Step
from compat_nvtx.profiler.report.changes import Change, Reading, regressions
from compat_nvtx.profiler.report.estimates import Estimate, Interval, around
from compat_nvtx.profiler.report.like_steps import LikeSteps

LENGTHS = [2**power for power in range(12)]


def log(lengths):
    return [Step(number, length, inputs=(length,)) for number, length in enumerate(lengths)]


def rows(factor):
    return [SimpleNamespace(count=len(LENGTHS), samples_ms=[factor * length for length in LENGTHS])]


def test_inner_calls_pair_by_rank_only_if_the_batches_are_the_same():
    assert LikeSteps(log(LENGTHS), log(LENGTHS)).of_calls(rows(1), rows(1.25)).ratio == (1.25, 1.25, 1.25)
    assert LikeSteps(log(LENGTHS), log(LENGTHS[::-1])).of_calls(rows(1), rows(1.25)) is None


@pytest.mark.parametrize(
    ("slow_calls_before", "verdict"),
    [(Interval(1, 2, 50), "slower in most steps"), (Interval(25, 2, 50), "faster")],
    ids=["a pause", "recurring work"],
)
def test_only_recurring_work_that_is_gone_excuses_slower_steps(slow_calls_before, verdict):
    usual, slower = around(1).mean, around(1.25).mean
    before, after = Estimate(usual, usual, slow_calls_before, 2), around(1.25)
    whole = Change("step", "step", before, after, paired=Reading(usual, slower))
    assert whole.verdict == verdict
    assert regressions(whole, 10) == ([] if verdict == "faster" else [whole])
