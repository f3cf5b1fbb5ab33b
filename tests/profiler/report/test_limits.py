"""Bounds and shares of a limit, from records whose figures are made by hand."""

import dataclasses

import pytest

from compat_nvtx.profiler.record.costs import Costs, Kernel, Measured, Peak
from compat_nvtx.profiler.record.merging import merge_rows
from compat_nvtx.profiler.record.rows import Row
from compat_nvtx.profiler.report.cost_figures import CostFigures
from compat_nvtx.profiler.report.folding import Folding
from compat_nvtx.profiler.report.limits import Limits

# In a millisecond: 1,000 FLOPs in float32, and 100 bytes.
COSTS = Costs(peaks=(Peak("bytes", 1e5, ""), Peak("float32", 1e6, ""), Peak("float64", 5e5, "")))


def kernel(flops, moved, time, count=1, dtype="float32"):
    return Kernel("k", (), (), (dtype,), "cpu", count, flops, moved, time, ("a.py:1",))


def row(time, *kernels, count=1):
    flops, moved = (sum(getattr(each, field) or 0 for each in kernels) for field in ("flops", "bytes_moved"))
    plain = Row(("r",), count, time, time, time, time, time, 1, 0, 0, 0, "cpu", steady_ms=time * count)
    measured = Measured(flops, moved, (), True, time, "a.py:2")
    return dataclasses.replace(plain, flops=flops, bytes_moved=moved, kernels=kernels, measured=measured)


@pytest.mark.parametrize(
    ("time", "kernels", "bound", "share", "line"),
    [
        (10, [kernel(8000, 100, 10)], "compute", 0.8, "a.py:1"),
        (10, [kernel(1000, 900, 10)], "memory", 0.9, "a.py:1"),
        (10, [kernel(0, 900, 10)], "memory", 0.9, "a.py:1"),
        (10, [kernel(0, 5000, 10)], "memory", 1, "a.py:1"),  # from a cache
        (10, [kernel(5000, 100, 10, dtype="float64")], "compute", 1, "a.py:1"),
        (10, [kernel(0, 100, 9, count=5000)], "host", 0.1, "a.py:2"),
        (10, [kernel(0, 900, 9, count=5000)], "memory", 0.9, "a.py:1"),
        (10, [kernel(1000, 10, 1)], "host", 0.1, "a.py:2"),
        (10, [kernel(None, 100, 9)], None, None, "a.py:1"),
        (10, [kernel(1000, 10, 9, dtype="bfloat16")], None, None, "a.py:1"),  # it has no peak
    ],
)
def test_the_bound_its_share_and_its_line(time, kernels, bound, share, line):
    folding = Folding([row(time, *kernels, count=3)])
    figures = CostFigures(COSTS, folding).of_group(folding.top[0])
    assert (figures.bound, figures.share_of_limit) == (bound, pytest.approx(share))
    assert Limits(COSTS).slowest_lines(folding.top[0], bound) == (line,)


def test_several_rows_as_one_have_the_mean_of_their_calls():
    joined = merge_rows([row(1, kernel(100, 10, 1), count=3), row(1, kernel(500, 50, 1))], ("r",))
    assert (joined.flops, joined.bytes_moved, joined.kernels) == (200, 20, (kernel(200, 20, 1),))
    assert merge_rows([joined, dataclasses.replace(joined, measured=None)], ("r",)).flops is None


def test_flops_far_above_the_peak_are_not_shown_as_a_share_of_it():
    folding = Folding([row(10, kernel(50_000, 100, 50))])
    answer = CostFigures(COSTS, folding)
    assert answer.of_group(folding.top[0])[2:4] == (None, None) and "far above" in str(next(answer.notes()))
