"""The row ``(outside ranges)``: whole steps are timed, and the other rows are taken from them."""

import dataclasses
from collections.abc import Iterable, Sequence

from ....kinds import OUTSIDE
from ...record.rows import Row, top_rows, with_shares


def steady_ms_of(rows: Iterable[Row]) -> float:
    return sum(row.steady_ms * row.part_in_parent for row in rows)


def with_outside(rows: Sequence[Row], steps: Row, evaluations: Sequence[Row]) -> tuple[Row, ...]:
    """``evaluations`` are the rows that lie in few steps, which may be in no average."""
    rows = [_at_steady_rate(row, steps.count) if row.kind == "garbage" else row for row in rows]
    tops = top_rows(rows)
    # A device works on while Python collects its garbage. And only a device's times overlap.
    in_the_steps = [row for row in tops if row.kind != "garbage" or steps.clock == "cpu"]
    total = max(steps.total_ms - sum(row.total_ms * row.part_in_parent for row in in_the_steps), 0.0)
    compiling = max(steps.compile_ms - sum(row.compile_ms for row in in_the_steps), 0.0)
    steady = max(steps.steady_ms - steady_ms_of(in_the_steps), 0.0)
    if steps.median_ms is not None and evaluations:
        in_usual_steps = steady_ms_of(in_the_steps) - steady_ms_of(evaluations)
        by_the_usual_step = steps.median_ms * steps.count - in_usual_steps
        steady = max(steady, min(by_the_usual_step, total - compiling))
    if_all_were_in_steady_steps = total / max(steps.steady_count, 1) * steps.count
    steady = min(steady, if_all_were_in_steady_steps)
    # Where few calls are steady and their sizes vary, the other rows' means can add up to more than a step's.
    has_a_mean = steps.steady_count and (steady or not total)
    name = OUTSIDE.name
    while any(row.path == (name,) for row in tops):
        name += " #2"
    outside = dataclasses.replace(
        steps,
        path=(name,),
        kind="outside",
        total_ms=total,
        self_ms=max(total - compiling, 0.0),
        mean_ms=steady / steps.count if has_a_mean else None,
        median_ms=None,
        p95_ms=None,
        first_ms=max(total - steady / steps.count * steps.steady_count, 0.0),
        compile_ms=compiling,
        host_ms=max((steps.host_ms or 0) - sum(row.host_ms or 0 for row in tops), 0.0),
        steady_ms=steady,
        samples_ms=(),
        slowest_ms=(),
    )
    return with_shares([*rows, outside])


def _at_steady_rate(collections: Row, steps: int) -> Row:
    """The first step has far more collections than any other, so their number is no steady one either."""
    if steps <= 1:
        return collections
    later = collections.total_ms - collections.first_ms
    return dataclasses.replace(collections, steady_ms=later / (steps - 1) * steps)
