"""Records from literal times, with no live timing."""

import dataclasses
import statistics
from collections import defaultdict

from compat_nvtx.profiler.record.rows import Compilations, Origin, Record, Row, with_shares
from compat_nvtx.profiler.record.steady import with_steady_times
from compat_nvtx.profiler.record.step_log import RangeTime, Step

OUTSIDE = {"kind": "outside"}


def mixed(*parts):
    return {"kind": "mixed", "parts": tuple((part,) for part in parts)}


def row_of(path, calls, inside=0, **fields):
    """``calls`` are milliseconds. The first is in no average."""
    first, *steady = calls
    ordered = sorted(steady)
    spaced = (
        [ordered[int((index + 0.5) * len(steady) / 32)] for index in range(32)] if steady[32:] else ordered
    )
    row = Row(
        path=path,
        count=len(calls),
        total_ms=sum(calls),
        self_ms=sum(calls) - inside,
        mean_ms=statistics.mean(steady) if steady else None,
        median_ms=statistics.median(steady) if steady else None,
        p95_ms=ordered[len(steady) * 95 // 100] if steady else None,
        share=None,
        first_count=1,
        first_ms=first,
        compile_ms=0,
        clock="cpu",
        host_ms=sum(calls),
        samples_ms=tuple(spaced),
        slowest_ms=tuple(ordered[-3:]),
    )
    return dataclasses.replace(row, **fields)


def record_of(rows, **fields):
    defaults = {"compilations": Compilations(), "origin": Origin(script="job.py", threads=1)}
    return Record(with_shares(with_steady_times(rows, {})), **defaults | fields)


def record_of_steps(costs, steps=10, *, kinds=None, around=("step",), **fields):
    """``costs`` has each path's own milliseconds in a step, or a function of the step's number for that.

    ``kinds`` has further fields for the rows of some names.
    """
    calls, own = defaultdict(lambda: [0] * steps), defaultdict(float)
    for name, cost in costs.items():
        path = (*around, *name.split("/"))
        for step in range(steps):
            time = cost(step) if callable(cost) else cost
            own[path] += time
            for length in range(len(path) + 1):
                calls[path[:length]][step] += time
    whole = calls.pop(())
    rows = [
        row_of(path, times, sum(times) - own[path], **(kinds or {}).get(path[-1], {}))
        for path, times in calls.items()
    ]
    return record_of(rows, step_count=steps, **{"whole_step": row_of(("whole step",), whole)} | fields)


def logged_record(costs, steps=10, *, inputs=lambda step: (), **fields):
    """Like ``record_of_steps``, with a step log of outermost ranges. ``inputs`` gives a step's sizes."""
    times = {
        name: [cost(step) if callable(cost) else cost for step in range(steps)]
        for name, cost in costs.items()
    }

    def logged(number):
        ranges = tuple(RangeTime((name,), each[number]) for name, each in times.items())
        return Step(number, sum(each.ms for each in ranges), number > 0, ranges, inputs(number))

    costs = {name: each.__getitem__ for name, each in times.items()}
    return record_of_steps(costs, steps, around=(), step_log=tuple(map(logged, range(steps))), **fields)
