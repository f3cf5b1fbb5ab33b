"""Bounds, shares of a limit and time to gain, from records whose figures are made by hand."""

import dataclasses

import pytest

from compat_nvtx.profiler.record.costs import Costs, Kernel, Measured, Peak
from compat_nvtx.profiler.record.merging import merge_rows
from compat_nvtx.profiler.record.rows import Row
from compat_nvtx.profiler.report.cost_figures import CostFigures
from compat_nvtx.profiler.report.folding import Folding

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
    ("time", "kernels", "bound", "share", "gain", "line"),
    [
        (10, [kernel(8000, 100, 10)], "compute", 0.8, 2, "a.py:1"),
        (10, [kernel(1000, 900, 10)], "memory", 0.9, 1, "a.py:1"),
        (10, [kernel(0, 900, 10)], "memory", 0.9, 10, "a.py:1"),
        (10, [kernel(0, 5000, 10)], "memory", 1, 10, "a.py:1"),  # from a cache
        (10, [kernel(5000, 100, 10, dtype="float64")], "compute", 1, 5, "a.py:1"),
        (10, [kernel(0, 100, 9, count=5000)], "overhead", 0.1, 10, "a.py:2"),
        (10, [kernel(0, 900, 9, count=5000)], "memory", 0.9, 10, "a.py:1"),
        (10, [kernel(1000, 10, 1)], "overhead", 0.1, 9, "a.py:2"),
        (10, [kernel(None, 100, 9)], None, None, 1, "a.py:1"),
        (10, [kernel(1000, 10, 9, dtype="bfloat16")], None, None, 1, "a.py:1"),  # it has no peak
    ],
)
def test_the_bound_its_share_and_the_gain(time, kernels, bound, share, gain, line):
    folding = Folding([row(time, *kernels, count=3)])
    answer = CostFigures(COSTS, folding)
    figures, ((_, found),) = answer.of_group(folding.top[0]), answer.gains(5)
    assert (figures.bound, figures.share_of_limit) == (bound, pytest.approx(share))
    assert found == (pytest.approx(3 * gain), bound, (line,))


def test_several_rows_as_one_have_the_mean_of_their_calls():
    joined = merge_rows([row(1, kernel(100, 10, 1), count=3), row(1, kernel(500, 50, 1))], ("r",))
    assert (joined.flops, joined.bytes_moved, joined.kernels) == (200, 20, (kernel(200, 20, 1),))
    assert merge_rows([joined, dataclasses.replace(joined, measured=None)], ("r",)).flops is None


def test_flops_far_above_the_peak_are_not_shown_as_a_share_of_it():
    folding = Folding([row(10, kernel(50_000, 100, 50))])
    answer = CostFigures(COSTS, folding)
    assert answer.of_group(folding.top[0])[2:4] == (None, None) and "far above" in next(answer.notes())
