"""What a session makes of its calls: their kinds, why some are in no average, and its steps."""

import contextlib

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.profiler.live.session import sessions
from compat_nvtx.profiler.live.totals.sums import Reason
from support.counted import compiled, table
from support.versions import inner_ranges

pytestmark = pytest.mark.modes("timed")


def test_shares_leave_out_a_slow_first_call(spend):
    for step in range(10):
        with R("step"):
            R("light")(spend)(1 if step else 500), R("heavy")(spend)(9)
    shares = [(round(row.share, 2), round(row.total_ms)) for row in timing.report()]
    assert shares == [(1, 599), (0.1, 509), (0.9, 90)]


def test_a_call_that_a_first_call_inside_has_slowed(spend):
    for step in range(11):
        with R("a"):
            spend(1)
            with R("late") if step >= 5 else contextlib.nullcontext():
                spend(900 * (step == 5))
        with R("b"):
            spend(1)
    assert [round(row.share, 2) for row in timing.report() if len(row.path) == 1] == [0.5, 0.5]


def test_each_call_that_is_in_no_average_has_its_reason():
    function = compiled(lambda x: x.sin(), "eager")
    for work in (int, int, lambda: function(torch.ones(1))):
        with R("work"):
            work()
    with timing.costs({"bytes": 1, "float32": 1}), R("work"):
        pass
    (summary,) = sessions.current.summarise().paths
    assert (summary.count, summary.left_out_count, set(summary.left_out)) == (
        4,
        3,
        {Reason.FIRST_CALL, Reason.COMPILED, Reason.MEASURED},
    )


def test_a_users_range_is_ordinary_whatever_its_name():
    x = torch.ones(1, requires_grad=True)
    names = ["a (backward)", "mixed: a + b", "collective: wait", "(outside ranges)", "net [1, *]"]
    for name in names:
        R(name)(abs)(1)
    R("a")(torch.sin)(x).backward()
    *users, _, ours = timing.report()
    assert [(row.path[0], row.kind, row.phase, row.count) for row in users] == [
        (name, "range", "forward", 1) for name in names
    ]
    assert (ours.phase, ours.count) == ("backward", 1) and "\nmixed: a + b " in table()


@inner_ranges
def test_a_fused_kernels_row_knows_its_parts():
    def model(x):
        with R("a + b"):
            x = x.sin()
        with R("c"):
            return x.cos()

    compiled(model, "inductor")(torch.ones(4))
    assert [(row.kind, row.parts) for row in timing.report()] == [("mixed", (("a + b",), ("c",)))]


def test_compilations_after_the_first_step_are_counted():
    model = compiled(lambda x: x.sin(), "eager", dynamic=False)
    for step in range(8):
        R("step")(model)(torch.ones(2 + step // 2)), timing.step()
    assert "after the first step: 3" in table()


def test_a_whole_step_runs_from_one_end_to_the_next(spend):
    for step in range(5):
        spend(100 if step == 0 else 3), R("work")(spend)(2), timing.step()
    sums = sessions.current.summarise().steps.sums
    assert (sums.count, round(sums.time.total() / 1e6)) == (4, 20)
