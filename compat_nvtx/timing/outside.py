"""The row ``(outside ranges)``: whole steps are timed, and the report takes the other rows from them."""

import dataclasses
from collections.abc import Sequence
from time import perf_counter_ns

from ..listeners.device.tracks import Track
from ..listeners.open_ranges.audience import audience
from ..listeners.open_ranges.calls import Pieces, current
from ..listeners.totals.recorder import recorder
from ..listeners.totals.sums import Summary
from .rows import Row, make_rows, part_in_parent, with_shares

OUTSIDE = "(outside ranges)"


class StepClock:
    """Times a step piece by piece, up to its latest work, so what a script does after its loop is in none."""

    def __init__(self) -> None:
        self.has_counted = False
        self._thread = current.thread
        self._pieces = Pieces(is_timed=True)
        self._just_ended: Pieces | None = None
        """The pieces of the timed step before, until this one has work that counts."""
        self._since: tuple[int, int, Track | None, bool] | None = None

    @property
    def is_running(self) -> bool:
        return self._since is not None

    def begin_piece(self) -> None:
        self._thread = current.thread
        is_timed = audience.is_timing and recorder.in_steps
        self._since = (
            perf_counter_ns(),
            self._thread.compile_time,
            recorder.device.start() if is_timed else None,
            is_timed,
        )

    def count_so_far(self) -> None:
        self._just_ended = None
        self._count(self._pieces)

    def count_to_last_work(self) -> None:
        """Count the time so far, into the step before if this one has had no work yet."""
        self._count(self._pieces if self._just_ended is None else self._just_ended)

    def next_step(self) -> None:
        self.count_so_far()
        self._just_ended = self._pieces if audience.is_timing and recorder.in_steps else None
        self._pieces, self.has_counted = Pieces(is_timed=True), True
        recorder.next_step()
        self.begin_piece()

    def _count(self, pieces: Pieces) -> None:
        if self._since is None:
            return
        self.has_counted = True
        (start, compiling, track, is_timed), tree = self._since, recorder.tree
        on_host, compiling = perf_counter_ns() - start, self._thread.compile_time - compiling
        totals = tree.child(tree.root, OUTSIDE)
        if track is not None:
            recorder.device.stop(
                track,
                lambda time: tree.add(totals, time, compiling, pieces, host=on_host, streams=track.streams()),
            )
        elif is_timed:
            tree.add(totals, on_host, compiling, pieces)
        else:
            tree.mark_warm(totals)
        self.begin_piece()


def with_outside(summaries: Sequence[Summary]) -> tuple[Row, ...]:
    """The rows, in which the one that has timed whole steps becomes what is left of them."""
    rows = make_rows(summaries, around_all=(OUTSIDE,))
    whole = next((row for row in rows if row.path == (OUTSIDE,)), None)
    if whole is None:
        return rows
    others = [row for row in rows if row is not whole]

    def rest(field: str) -> float:
        # Only a device's times overlap.
        parts = (
            (getattr(row, field) or 0) * (1 if field in ("host_ms", "compile_ms") else part_in_parent(row))
            for row in others
            if not row.path[1:]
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
    )
    return with_shares([*others, outside])
