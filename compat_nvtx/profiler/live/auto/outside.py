"""Build the row ``(outside ranges)``, which is the time of whole steps minus that of the outermost ranges."""

import dataclasses
from collections.abc import Sequence

from ....kinds import OUTSIDE
from ...record.rows import Row, top_rows, with_shares


def with_outside(rows: Sequence[Row], steps: Row, in_the_warm_up: float | None) -> tuple[Row, ...]:
    """Return the rows with ``(outside ranges)`` appended.

    ``in_the_warm_up`` is that row's time in the first step, which its mean and its share leave out. It is
    None if that step was not timed.
    """
    # A collection is too rare to take the mean of the others in place of the first step's.
    rows = [
        dataclasses.replace(row, steady_ms=row.total_ms - row.first_ms) if row.kind == "garbage" else row
        for row in rows
    ]
    tops = top_rows(rows)
    # A device works on while Python collects its garbage. And only a device's times overlap.
    in_the_steps = [row for row in tops if row.kind != "garbage" or steps.clock == "cpu"]
    total = max(steps.total_ms - sum(row.total_ms * row.part_in_parent for row in in_the_steps), 0.0)
    compiling = min(max(steps.compile_ms - sum(row.compile_ms for row in in_the_steps), 0.0), total)
    first_count = 1 if in_the_warm_up is not None and steps.count > 1 else 0
    first_ms = min(compiling + (in_the_warm_up or 0) * first_count, total)
    mean = (total - first_ms) / (steps.count - first_count)
    name = OUTSIDE.name
    while any(row.path == (name,) for row in tops):
        name += " #2"
    outside = dataclasses.replace(
        steps,
        path=(name,),
        kind="outside",
        total_ms=total,
        self_ms=total - compiling,
        mean_ms=mean,
        median_ms=None,
        p95_ms=None,
        first_count=first_count,
        first_ms=first_ms,
        compile_ms=compiling,
        host_ms=max((steps.host_ms or 0) - sum(row.host_ms or 0 for row in tops), 0.0),
        steady_ms=mean * steps.count,
        samples_ms=(),
        slowest_ms=(),
    )
    return with_shares([*rows, outside])
