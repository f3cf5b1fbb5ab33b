"""The row ``(outside ranges)``: whole steps are timed, and the report takes the other rows from them."""

import dataclasses
from collections.abc import Sequence

from ...listeners.totals.sums import Summary
from ..rows import Row, make_rows, part_in_parent, with_shares

OUTSIDE = "(outside ranges)"
GARBAGE = "garbage collection"


def _at_steady_rate(collections: Row, steps: int) -> Row:
    """The first step has far more collections than any other, so their number is no steady one either."""
    later = collections.total_ms - collections.first_ms
    return (
        dataclasses.replace(collections, steady_ms=later / (steps - 1) * steps) if steps > 1 else collections
    )


def with_outside(summaries: Sequence[Summary]) -> tuple[tuple[Row, ...], Row | None]:
    """The rows, with what is left of the steps in place of the row that has timed them; and that row."""
    rows = make_rows(summaries, around_all=(OUTSIDE,))
    whole = next((row for row in rows if row.path == (OUTSIDE,)), None)
    if whole is None:
        return rows, None
    others = [
        _at_steady_rate(row, whole.count) if row.path == (GARBAGE,) else row
        for row in rows
        if row is not whole
    ]

    def rest(field: str) -> float:
        # Only a device's times overlap.
        parts = (
            (getattr(row, field) or 0) * (1 if field in ("host_ms", "compile_ms") else part_in_parent(row))
            for row in others
            # A device works on while Python collects its garbage.
            if not row.path[1:] and (row.path != (GARBAGE,) or whole.clock == "cpu" or field == "host_ms")
        )
        return max((getattr(whole, field) or 0.0) - sum(parts), 0.0)

    total, compiling, later = rest("total_ms"), rest("compile_ms"), whole.count - whole.first_count
    steady = min(rest("steady_ms"), total / max(later, 1) * whole.count)
    outside = dataclasses.replace(
        whole,
        total_ms=total,
        self_ms=max(total - compiling, 0.0),
        mean_ms=steady / whole.count if later else None,
        median_ms=None,
        p95_ms=None,
        first_ms=max(total - steady / whole.count * later, 0.0),
        compile_ms=compiling,
        host_ms=rest("host_ms"),
        steady_ms=steady,
        samples_ms=(),
        slowest_ms=(),
    )
    return with_shares([*others, outside]), whole
