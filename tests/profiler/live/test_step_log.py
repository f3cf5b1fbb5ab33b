"""The step log's sums, its sample, and which activities it sets apart."""

import pytest

from compat_nvtx.profiler.live.step_log import MAX_LOGGED, Activity, LoggedStep, StepLog, StepPart

OTHER = Activity("other", "no gradients")


def log_of(steps, *, time=lambda number: 1, profiled=(), has_other=lambda number: False):
    log = StepLog()
    for number in range(steps + 1):  # the latest step is not summed yet
        step = LoggedStep(number)
        step.is_profiled = number in profiled
        for activity in (None, OTHER) if has_other(number) else (None,):
            step.parts[activity] = StepPart()
            step.parts[activity].time = time(number)
        log.add(step)
    return log


def test_a_long_run_keeps_exact_sums_and_a_bounded_sample():
    log = log_of(20_000, time=lambda number: number, profiled=(2, 9, 37))
    assert (log.sums.count, log.sums.time[None]) == (20_000, sum(range(20_000)))
    assert log.sums.steady_count == 20_000 - 4
    numbers = {step.number for step in log.kept}
    assert MAX_LOGGED / 3 < len(numbers) <= MAX_LOGGED and numbers >= {2, 9, 37} and len(log.recent) == 1
    for period in (2, 8, 10):
        assert sum(number % period == 0 for number in numbers) == pytest.approx(
            len(numbers) / period, rel=0.2
        )


def test_two_runs_keep_the_same_sample():
    def sample(steps, **options):
        return {step.number for step in log_of(steps, **options).kept}

    assert sample(5000) == sample(5000, time=lambda number: number % 7)
    assert {number for number in sample(20_000) if number < 5000} < sample(5000)


def test_a_device_that_never_reports_does_not_fill_the_log():
    log = StepLog()
    for number in range(10 * MAX_LOGGED):
        step = LoggedStep(number)
        step.awaited = 1
        log.add(step)
    assert len(log.recent) + len(log.kept) <= 5 * MAX_LOGGED and log.sums.count == 0


@pytest.mark.parametrize(("period", "apart"), [(1, set()), (2, {OTHER}), (50, {OTHER})])
def test_only_what_nearly_every_step_has_belongs_to_the_step(period, apart):
    assert log_of(100, has_other=lambda number: number % period == 0).sums.apart() == apart
