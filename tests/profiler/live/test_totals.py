"""The bookkeeping under timing: running totals."""

import itertools
import math
import statistics
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compat_nvtx.kinds import Title
from compat_nvtx.listeners.open_ranges.calls import SplitCall
from compat_nvtx.profiler.live.totals.sums import Reason
from compat_nvtx.profiler.live.totals.tree import TotalsTree


@given(st.lists(st.integers(0, 10**12), min_size=2, max_size=30), st.integers(1, 40))
def test_sums_are_exact_and_quantiles_within_one_percent(pattern, repeats):
    tree, durations = TotalsTree(), pattern * repeats
    totals = tree.child(tree.root, Title("a"))
    for duration in durations:
        tree.add(totals, duration)
    ((found,), _), later = tree.summarise(), sorted(durations[1:])
    assert (found.count, found.total, found.left_out[Reason.FIRST_CALL]) == (
        len(durations),
        sum(durations),
        durations[0],
    )
    assert found.quantiles.median == pytest.approx(statistics.median(later), rel=0.01)
    assert found.quantiles.p95 == pytest.approx(later[math.ceil(len(later) * 95 / 100) - 1], rel=0.01)


@pytest.mark.parametrize("calls_between", [1, 1000])
def test_pieces_are_one_call(calls_between):
    tree, pieces = TotalsTree(), SplitCall(is_timed=True)
    totals = tree.child(tree.root, Title("a"))
    tree.add(totals, 1)
    tree.add(totals, 50, pieces=pieces)
    for _ in range(calls_between):
        tree.add(totals, 0)
    tree.add(totals, 7, pieces=pieces)
    ((found,), _) = tree.summarise()
    assert (found.count, found.total, found.left_out[Reason.FIRST_CALL]) == (calls_between + 2, 58, 1)


def test_a_reset_may_come_at_any_line_of_a_calls_later_piece():
    def trace(frame, event, _):
        if event == "line" and next(lines) == interrupted:
            tree.summarise(clear=True)
        return trace

    for interrupted in itertools.count():
        tree, pieces, lines = TotalsTree(), SplitCall(is_timed=True), itertools.count()
        totals = tree.child(tree.root, Title("range"))
        tree.add(totals, 1, pieces=pieces)
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            tree.add(totals, 2, pieces=pieces)
        finally:
            sys.settrace(before)
        found = [each.total for each in tree.summarise()[0]]
        if next(lines) <= interrupted:
            break
        assert found in ([], [2])
    assert found == [3]


def test_a_reset_may_come_at_any_line_of_making_a_path():
    def trace(frame, event, _):
        if event == "line" and next(lines) == interrupted:
            tree.summarise(clear=True)
        return trace

    for interrupted in itertools.count():
        tree, lines = TotalsTree(), itertools.count()
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            totals = tree.descend(tree.root, map(Title, "abc"))
        finally:
            sys.settrace(before)
        tree.add(totals, 2)
        assert [("".join(each.path), each.total) for each in tree.summarise()[0]] == [
            ("a", 0),
            ("ab", 0),
            ("abc", 2),
        ]
        if next(lines) <= interrupted:
            break
