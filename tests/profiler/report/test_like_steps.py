"""Two runs, or several ranks, are compared over like steps."""

import random

import pytest

from compat_nvtx.profiler.report.changes import Change, Reading
from compat_nvtx.profiler.report.comparison import with_paired_roots
from compat_nvtx.profiler.report.estimates import Estimate, Interval
from compat_nvtx.profiler.report.like_steps import LikeSteps
from compat_nvtx.profiler.report.ranks import RankReport
from support.records import logged_record


def uneven(factor, steps=300, seed=0, name="model"):
    """Each seed gives other lengths, and each factor other noise."""
    chance, noise = random.Random(seed), random.Random(factor)
    lengths = [int(chance.lognormvariate(4.5, 0.8)) + 2 for _ in range(steps)]
    costs = {name: lambda step: lengths[step] * factor * noise.gauss(1, 0.03)}
    return logged_record(costs, steps, inputs=lambda step: (2, lengths[step]))


def paired(before, after):
    return LikeSteps(before.step_log, after.step_log).of_steps()


@pytest.mark.parametrize("seed", [0, 1], ids=["the same batches", "other batches"])
@pytest.mark.parametrize(("factor", "status"), [(1.001, 0), (1.25, 1)])
def test_the_gate_sees_through_steps_of_varying_length(save, command, seed, factor, status):
    files = save("a.json", uneven(1)), save("b.json", uneven(factor, seed=seed))
    command("compare", *files, "--fail-above=10", status=status)


def test_the_steps_of_a_renamed_model_are_paired():
    before = uneven(1)
    after = with_paired_roots(before, uneven(1.25, name="net"))
    times = LikeSteps(before.step_log, after.step_log).of_ranges([("model",)])
    assert times.ratio.value == pytest.approx(1.25, abs=0.01)


def test_more_steps_give_more_power_and_too_few_give_no_ratio():
    few, many = (paired(uneven(1, steps), uneven(1.25, steps)).ratio for steps in (20, 1000))
    assert many.value == pytest.approx(1.25, abs=0.01) and many.high - many.low < (few.high - few.low) / 3
    assert paired(uneven(1, 8), uneven(1.25, 8)) is None


def test_steps_of_other_sizes_are_not_paired():
    short, long = (
        logged_record({"model": 1}, 30, inputs=lambda _, size=size: (size,)) for size in (100, 120)
    )
    assert paired(short, long) is None


@pytest.mark.parametrize(
    ("shown", "of_pairs", "verdict"),
    [
        (12, 12, "slower"),
        (8, 8, "faster"),
        (8, 12, "slower in most steps"),
        (12, 8, "unclear"),
        (12, 10, "within noise"),
    ],
)
def test_a_verdict_agrees_with_the_figures_beside_it(shown, of_pairs, verdict):
    def noisy(value):
        wide = Interval(1, value, 100)
        return Estimate(shown=value, mean=wide, quartile=wide, recurring=wide)

    reading = Reading(Interval(10, 10, 10), Interval(of_pairs - 1, of_pairs, of_pairs + 1))
    assert Change("model", "model", noisy(10), noisy(shown), paired=reading).verdict == verdict


def test_a_killed_rank_is_not_taken_for_a_quick_one():
    report = RankReport({0: logged_record({"model": 10}, 50), 1: logged_record({"model": 13}, 20)})
    (row,) = report.rows
    assert (row.min_ms, row.max_ms, row.slowest_rank) == (pytest.approx(200), pytest.approx(260), 1)
    assert "Rank 1 is the slowest" in repr(report)


def test_steps_that_only_one_rank_has_done_do_not_count_against_it():
    slows_later = logged_record({"model": lambda step: 10 if step < 20 else 40}, 50)
    assert "the slowest" not in repr(RankReport({0: slows_later, 1: logged_record({"model": 10}, 20)}))


def test_nobody_is_blamed_if_no_rank_works_longer():
    kinds = {"all_reduce": {"kind": "collective"}}
    ranks = {
        rank: logged_record({"model": 10, "all_reduce": wait}, kinds=kinds)
        for rank, wait in enumerate((1, 9))
    }
    report = repr(RankReport(ranks))
    assert "the slowest" not in report and "waits for rank" not in report
