"""Derive a record's steps, and the breakdown of its wall time, from a session's step log."""

import statistics
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from time import perf_counter_ns

from ...kinds import WHOLE_STEP, RangePath
from ..record.rows import Row, row_of_times
from ..record.step_log import Generation, Overhead, RangeTime, Step, WallTime
from .session import Session
from .step_clock import StepsSoFar
from .step_log import Activity, LoggedStep
from .totals.sums import Summary


class Accounts:
    """Computes the step times, the profiler's overhead and the wall time for one snapshot.

    ``apart`` holds the activities that are not part of a training step, such as an occasional evaluation.
    Which those are is known only when the snapshot is taken.
    """

    def __init__(self, session: Session, steps: StepsSoFar) -> None:
        self._session, self._sums, self._logged = session, steps.sums, steps.logged
        has_trained = session.loop is not None and session.loop.has_trained
        self.apart = steps.sums.apart() if has_trained else set[Activity]()

    def step_log(self, shown: Mapping[RangePath, RangePath]) -> tuple[Step, ...]:
        return tuple(self._step(step, shown) for step in self._logged if not step.awaited)

    def _step(self, step: LoggedStep, shown: Mapping[RangePath, RangePath]) -> Step:
        parts, ranges, inputs, calls = step.parts_without(self.apart), Counter[RangePath](), {}, {}
        for part in parts:
            inputs.update(part.inputs)
            calls.update(part.calls)
            for path, time in part.ranges.copy().items():
                ranges[(own := shown.get(path, path))] += time
                if own[:-1] != shown.get(path[:-1], path[:-1]):  # it lies under a row for the whole model
                    ranges[own[:-1]] += time
        models = sorted(inputs)
        of_each_size = tuple(calls.get(model, 1) for model in models for _ in inputs[model])
        return Step(
            number=step.number,
            ms=round(max(sum(part.time for part in parts), 0) / 1e6, 6),
            is_steady=step.is_steady,
            ranges=tuple(RangeTime(path, round(time / 1e6, 6)) for path, time in ranges.items()),
            inputs=tuple(size for model in models for size in inputs[model]),
            calls=of_each_size if max(of_each_size, default=1) > 1 else (),
        )

    def _without_those_apart(self, times: Counter[object]) -> int:
        return sum(time for activity, time in times.items() if activity not in self.apart)

    def whole_step(self, log: Sequence[Step]) -> Row | None:
        """Return the row for whole steps. Its totals cover all activities, its averages only training."""
        sums = self._sums
        if not sums.count:
            return None
        total = max(sums.time.total(), 0) / 1e6
        steady = max(self._without_those_apart(sums.steady_time), 0) / 1e6
        mean = steady / sums.steady_count if sums.steady_count else None
        return row_of_times(
            (WHOLE_STEP,),
            [step.ms for step in log if step.is_steady],
            count=sums.count,
            total_ms=total,
            self_ms=total,
            mean_ms=mean,
            first_count=sums.count - sums.steady_count,
            first_ms=max(total - steady, 0),
            compile_ms=sums.compiling / 1e6,
            clock="cuda" if sums.on_device else "cpu",
            host_ms=(sums.host.total() + sums.compiling) / 1e6,
            steady_ms=total if mean is None else mean * sums.count,
        )

    def outside_in_the_warm_up(self) -> float | None:
        """Return the milliseconds that step 0 spent outside all ranges, without compiling, if it
        was timed.
        """
        if not self._logged or (step := self._logged[0]).number != 0:
            return None
        parts = step.parts_without(())
        in_ranges = sum(time for part in parts for path, time in part.ranges.copy().items() if len(path) == 1)
        compiling = min(step.compiling_outside, step.compiling)
        return max(sum(part.time for part in parts) - in_ranges - compiling, 0) / 1e6

    def overhead(self, paths: Sequence[Summary]) -> Overhead:
        evaluations = self._session.shapes.patterns_of(self.apart)
        in_steps = [each for each in paths if evaluations.isdisjoint(each.path)]
        in_ranges = sum(each.eager_calls for each in in_steps) * self._session.range_cost / 1e6
        all_calls = sum(each.count for each in in_steps)
        in_hooks = self._sums.steady_overhead / max(self._sums.steady_count, 1) / 1e6
        return Overhead(in_hooks + in_ranges / max(self._sums.count, 1), in_ranges / max(all_calls, 1))

    def wall_time(self, eager_calls: int, compiling_ms: float) -> WallTime:
        session, clock, sums = self._session, self._session.clock, self._sums
        whole = (perf_counter_ns() if clock.is_timing else clock.last_lap) - session.began
        in_ranges = min(eager_calls * session.range_cost, sums.host.total())
        jobs_share = 1 - in_ranges / max(sums.host.total(), 1)
        rollouts = sum(sums.host[each] for each in self.apart if each.mode == "no gradients")
        steps = self._without_those_apart(sums.host)
        parts = (
            clock.first_lap - session.began - session.disturbances.compiled_before(clock.first_lap),
            compiling_ms * 1e6,
            steps * jobs_share,
            (sums.host.total() - steps - rollouts) * jobs_share,
            rollouts * jobs_share,
        )
        own = in_ranges + session.disturbances.own_time()
        return WallTime(*(max(time, 0) / 1e6 for time in (*parts, whole - sum(parts) - own, own)))


def generation(
    log: Sequence[Step], prefills: Collection[RangePath], decodes: Collection[RangePath]
) -> Generation | None:
    """Return the time to the first token and per later token, or None unless both kinds of step ran."""
    prompts = [step for step in log if step.ms_in(prefills)]
    first = [step.ms for step in prompts if step.is_steady]
    later = [step.ms for step in log if step.is_steady and step.ms_in(decodes)]
    if not (prompts and later):
        return None
    first_token_ms = statistics.median(first or [step.ms for step in prompts])
    return Generation(first_token_ms, statistics.median(later), is_first_cold=not first)
