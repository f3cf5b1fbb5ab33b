"""One report over the ranks of a job."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch.distributed

from ..labels import BACKWARD, COLLECTIVE
from ..listeners.open_ranges.calls import RangePath
from ..listeners.totals.compilations import Compilations
from ..tables import Cell, milliseconds, shortened, table, time_cell, titled
from .control import snapshot
from .folding import as_lines
from .processes import rank
from .rows import Record, Row, in_tree_order, part_in_parent
from .summing import regrouped
from .text import MAX_LINES
from .view import CLOCKS, TOP, compiling, untimed_note

LEADS = "Where one rank takes longer than the others, in a range's own work:"
RANK_COLUMNS = ("range", "ranks", "min", "median", "max", "slowest")


@dataclasses.dataclass(frozen=True)
class RankRow:
    """A path's steady time over the ranks that ran it."""

    path: RangePath
    ranks: int
    min_ms: float
    median_ms: float
    max_ms: float
    slowest_rank: int
    """By its work, without its waits. For a collective, the one that the others wait for."""
    lead_ms: float = 0.0
    lead_rank: int = 0
    """How much longer than the median of the others this rank takes in the range itself."""


@dataclasses.dataclass(frozen=True, repr=False)
class RankReport:
    rows: tuple[RankRow, ...]
    world_size: int
    clocks: tuple[str, ...]
    untimed_device: str | None = None
    folded: tuple[RankRow, ...] = ()
    """The rows as the table shows them, with short names and one row for numbered siblings."""
    compilations: Compilations | None = None
    """Those of the rank that has compiled the most."""

    def __repr__(self) -> str:
        return self.as_text()

    def leads(self, top: int) -> list[list[str]]:
        largest = sorted((row for row in self.rows if row.lead_ms), key=lambda row: -row.lead_ms)[:top]
        return [
            [milliseconds(row.lead_ms), f"rank {row.lead_rank}", shortened("/".join(row.path), 90)]
            for row in largest
        ]

    def as_text(self, *, depth: int | None = None, fold: bool = True, top: int = TOP) -> str:
        rows = [row for row in (fold and self.folded) or self.rows if depth is None or len(row.path) <= depth]
        kept = sorted(rows, key=lambda row: -row.max_ms)[:MAX_LINES] if fold else rows
        paths = {row.path[:length] for row in kept for length in range(len(row.path) + 1)}
        cells = [_cells(row, fold) for row in rows if row.path in paths or not row.path[1:]]
        clock = " and ".join(CLOCKS.get(clock, clock) for clock in self.clocks) or "none"
        lines = [
            f"compat_nvtx timing, steady totals over {self.world_size} ranks, clock: {clock}",
            table(RANK_COLUMNS, cells, "<>>>><"),
        ]
        if len(cells) < len(rows):
            lines.append(
                f"{len(rows) - len(cells):,} smaller rows are left out; see `compat-nvtx report --unfold`."
            )
        lines += compiling(self.compilations)
        if self.untimed_device:
            lines.append(untimed_note(self.untimed_device))
        lines += titled(LEADS, self.leads(top), "><<")
        return "\n".join(lines)


def rank_cells(row: RankRow) -> list[Cell]:
    slowest = Cell(f"{'waits for ' * _is_collective(row.path)}rank {row.slowest_rank}", row.slowest_rank)
    times = map(time_cell, (row.min_ms, row.median_ms, row.max_ms))
    return [Cell(str(row.ranks), row.ranks), *times, slowest] if row.ranks else [Cell("-")] * 5


def _cells(row: RankRow, fold: bool) -> list[object]:
    return [
        "  " * (len(row.path) - 1) + (shortened(row.path[-1]) if fold else row.path[-1]),
        *rank_cells(row),
    ]


def _is_collective(path: RangePath) -> bool:
    return path[-1].startswith(COLLECTIVE)


def gather(group: Any = None) -> RankReport:
    """A collective: every rank of ``group`` must call it, and each gets the report. Print it for a table.

    >>> from compat_nvtx import timing
    >>> timing.gather().world_size  # with no process group
    1
    """
    record = snapshot()
    gathered: list[Any] = [(rank() or 0, record)]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        mine, gathered = gathered[0], [None] * torch.distributed.get_world_size(group)
        torch.distributed.all_gather_object(gathered, mine, group)
    return over_ranks(dict(gathered))


def over_ranks(records: Mapping[int, Record]) -> RankReport:
    ranks = {number: record.rows for number, record in records.items()}
    clocks = {row.clock for rows in ranks.values() for row in rows if row.count}
    untimed = next(filter(None, (record.untimed_device for record in records.values())), None)
    known = [record.compilations for record in records.values() if record.compilations is not None]
    most = max(known, key=lambda each: (each.later_count, each.total_ms), default=None)
    return RankReport(
        _rank_rows(ranks), len(ranks), tuple(sorted(clocks)), untimed, _rank_rows(_folded(ranks)), most
    )


def _folded(ranks: Mapping[int, Sequence[Row]]) -> dict[int, Sequence[Row]]:
    """All ranks are folded alike, also where they have different layers, as in a pipeline."""
    every = {row.path: row for rows in ranks.values() for row in rows}
    shown: dict[RangePath, RangePath] = {}
    for way in as_lines([every[path] for path in in_tree_order(every)], fold=True).walk():
        names = tuple(line.title for line in way)
        shown |= {row.path: names for _, row in way[-1].rows}
    return {number: regrouped(rows, shown.__getitem__) for number, rows in ranks.items()}


def _rank_rows(ranks: Mapping[int, Sequence[Row]]) -> tuple[RankRow, ...]:
    totals: dict[RangePath, dict[int, _Times]] = {}
    for number, rows in ranks.items():
        times = _times_of(rows)
        for row in rows:
            by_rank = totals.setdefault(row.path, {})
            if row.count and not row.unsplit_count:
                by_rank[number] = times[row.path]
    return tuple(_rank_row(path, totals[path]) for path in in_tree_order(totals))


class _Times(NamedTuple):
    total: float
    work: float
    """Less what may be a wait for other ranks."""
    own_work: float
    in_parent: float


def _times_of(rows: Sequence[Row]) -> dict[RangePath, _Times]:
    found: dict[RangePath, _Times] = {}
    inside: defaultdict[RangePath, list[_Times]] = defaultdict(list)
    around_backward = {row.path[:-1] for row in rows if row.path[-1].endswith(BACKWARD)}
    for row in reversed(rows):
        total, children = row.steady_ms or 0.0, inside[row.path]
        own = max(total - sum(each.total * each.in_parent for each in children), 0.0)
        # DDP waits for its gradients at the end of backward(), after the last of the ranges inside.
        if _is_collective(row.path) or (row.path in around_backward and not row.path[-1].endswith(BACKWARD)):
            own = 0.0
        found[row.path] = _Times(
            total, own + sum(each.work * each.in_parent for each in children), own, part_in_parent(row)
        )
        inside[row.path[:-1]].append(found[row.path])
    return found


def _rank_row(path: RangePath, by_rank: dict[int, _Times]) -> RankRow:
    if not by_rank:  # it is still open, or replayed, everywhere
        return RankRow(path, 0, 0.0, 0.0, 0.0, 0)
    totals = [each.total for each in by_rank.values()]
    # The last rank to reach a collective waits the least.
    slowest = max(
        by_rank, key=lambda number: -by_rank[number].total if _is_collective(path) else by_rank[number].work
    )
    leader = max(by_rank, key=lambda number: by_rank[number].own_work)
    others = [each.own_work for number, each in by_rank.items() if number != leader]
    lead = by_rank[leader].own_work - statistics.median(others) if others else 0.0
    return RankRow(
        path, len(by_rank), min(totals), statistics.median(totals), max(totals), slowest, lead, leader
    )
