"""Convert the summaries of a totals tree into the rows of a record."""

from collections import Counter
from collections.abc import Collection, Sequence

from ....kinds import RangePath
from ...record.rows import Clock, Row, in_tree_order, with_shares
from ...record.steady import FirstCalls, with_steady_times
from .sums import Reason, Summary


def as_rows(summaries: Sequence[Summary], streams_of_steps: Collection[object] = ()) -> tuple[Row, ...]:
    """Return rows for ``summaries``, which lists parents first."""
    by_path = {summary.path: summary for summary in summaries}
    rows: dict[RangePath, Row] = {}
    inside: Counter[RangePath] = Counter()
    for summary in reversed(summaries):
        path = summary.path
        if summary.count or summary.unsplit or path in inside:
            parent = by_path.get(path[:-1])
            around = streams_of_steps if parent is None else frozenset().union(*parent.by_streams)
            overlapped = _overlapped(summary, around)
            busy = summary.total - summary.compiling if summary.count else inside[path]
            inside[path[:-1]] += max(busy - overlapped, 0)
            # Ranges that overlap can add up to more than their parent.
            rows[path] = _row(summary, max(busy - inside[path], 0), overlapped)
    first_calls = {
        summary.path: FirstCalls(summary.began_late, summary.left_out[Reason.MEASURED] / 1e6)
        for summary in summaries
    }
    ordered = [rows[path] for path in in_tree_order(reversed(rows))]
    return with_shares(with_steady_times(ordered, first_calls))


def _overlapped(summary: Summary, parents_streams: Collection[object]) -> int:
    """Return the time that ran beside the parent's: on other streams, or beside a step on another thread."""
    on_threads = round(summary.total * min(summary.beside_the_steps / max(summary.host, 1), 1))
    others = (time for streams, time in summary.by_streams.items() if not streams.issubset(parents_streams))
    return max(on_threads, sum(others) if parents_streams else 0)


def _row(summary: Summary, own: int, overlapped: int) -> Row:
    """Convert one path's totals to a row. Its averages leave out warm-up, compiled and profiled calls."""
    steady_count, left_out = summary.count - summary.left_out_count, summary.left_out.total()
    quantiles, kind = summary.quantiles, summary.title.kind
    return Row(
        path=summary.path,
        count=summary.count,
        total_ms=summary.total / 1e6,
        self_ms=own / 1e6,
        mean_ms=(summary.total - left_out) / steady_count / 1e6 if steady_count else None,
        median_ms=None if quantiles.median is None else quantiles.median / 1e6,
        p95_ms=None if quantiles.p95 is None else quantiles.p95 / 1e6,
        share=None,
        first_count=summary.left_out_count,
        first_ms=left_out / 1e6,
        compile_ms=summary.compiling / 1e6,
        clock=_clock(summary),
        host_ms=summary.host / 1e6,
        unsplit_count=summary.unsplit,
        estimated_count=summary.estimated,
        overlapped_ms=overlapped / 1e6,
        samples_ms=tuple(time / 1e6 for time in quantiles.samples),
        slowest_ms=tuple(time / 1e6 for time in quantiles.slowest),
        kind=kind.role,
        phase=kind.phase,
        parts=kind.parts,
    )


def _clock(summary: Summary) -> Clock:
    is_only_replayed = summary.unsplit and not summary.count
    if not (summary.on_device or is_only_replayed):
        return "cpu"
    return "cuda" if summary.on_device >= summary.count else "mixed"
