"""Where a report says to look first, and how it splits the run."""

import pytest

from compat_nvtx.profiler.record.rows import Compilations
from compat_nvtx.profiler.record.step_log import Overhead, WallTime


@pytest.fixture
def report(job, command):
    return lambda costs, **fields: "\n".join(command("report", job("t.json", costs, around=(), **fields)))


def test_nothing_stands_out_among_many_equal_parts(report):
    parts = dict.fromkeys("abcdefghijkl", 1)
    assert "Nothing stands out" in report(parts) and "Look first" not in report(parts)
    assert "Look first at c" in report(parts | {"c": 5})


def test_shares_are_of_the_time_that_passed(report):
    shown = report({"model": 30, "loss": 10}, wall_time=WallTime(500, 0, 400, 0, 0, 100, 0))
    assert "30% of the run" in shown and "start-up 50%" in shown and "steps 40%" in shown


def test_recompiling_can_come_first(report):
    assert "Look first at recompiling" in report({"model": 1}, compilations=Compilations(400, 3, 300))


@pytest.mark.parametrize(("step_ms", "is_said"), [(0.5, False), (2, True)])
def test_our_overhead_is_told_if_it_is_over_a_tenth_of_a_step(report, step_ms, is_said):
    assert ("Timing itself adds" in report({"model": 10}, overhead=Overhead(step_ms, 0))) == is_said
