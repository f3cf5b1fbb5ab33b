"""A wait for another rank that has no row looks like work, and must not be blamed."""

import pytest

from compat_nvtx.profiler.report.ranks import RankReport
from support.records import record_of_steps, row_of

KINDS = {"all_reduce": {"kind": "collective"}, "net (backward)": {"phase": "backward"}}


def report_of(*costs, **fields):
    records = (record_of_steps(each, around=(), kinds=KINDS, **fields) for each in costs)
    return repr(RankReport(dict(enumerate(records))))


@pytest.mark.parametrize("steps", [None, row_of(("whole step",), [10] * 10)], ids=["no steps", "steps"])
def test_a_rank_that_is_late_outside_all_ranges_does_not_get_the_other_blamed(steps):
    assert "the slowest" not in report_of({"net": 2}, {"net": 10}, whole_step=steps)


def test_the_own_time_of_a_range_around_a_whole_step_is_no_proof_of_a_wait():
    late = {"step": 8, "step/net": 1, "step/net (backward)": 1}
    report = report_of(late, {"step/net": 9, "step/net (backward)": 1})
    assert "the slowest" not in report and "waits for rank" not in report


def test_a_rank_is_not_blamed_while_another_seems_to_work_as_long():
    report = report_of({"load": 8, "net": 2}, {"net": 10.1}, *[{"net": 2, "all_reduce": 8}] * 2)
    assert "the slowest" not in report and "waits for rank" not in report


@pytest.mark.parametrize("wait", ["all_reduce", "backward"])
def test_a_rank_for_which_the_others_are_seen_to_wait_is_named_even_without_steps(wait):
    shared = {"net": 2, "backward/net (backward)": 1}
    report = report_of(shared | {wait: 8}, shared | {"load": 8}, whole_step=None)
    assert "Rank 1 is the slowest" in report
