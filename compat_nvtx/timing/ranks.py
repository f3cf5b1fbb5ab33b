"""One report over the ranks of a job."""

import dataclasses
import statistics
from typing import Any

import torch.distributed

from ..listeners.totals import Path
from ..tables import table
from .control import snapshot
from .processes import rank
from .rows import in_tree_order
from .text import CLOCKS, indented, milliseconds, shorten


@dataclasses.dataclass(frozen=True)
class RankRow:
    """A path's total time, less compilation, over the ranks that ran it."""

    path: Path
    ranks: int
    min_ms: float
    median_ms: float
    max_ms: float
    slowest_rank: int


@dataclasses.dataclass(frozen=True, repr=False)
class RankReport:
    rows: tuple[RankRow, ...]
    world_size: int
    clocks: tuple[str, ...]

    def __repr__(self) -> str:
        rows, notes = shorten(self.rows)
        cells = [
            [
                indented(row.path),
                row.ranks,
                *map(milliseconds, (row.min_ms, row.median_ms, row.max_ms)),
                f"rank {row.slowest_rank}",
            ]
            if row.ranks
            else [indented(row.path), *"-----"]
            for row in rows
        ]
        clock = " and ".join(CLOCKS.get(clock, clock) for clock in self.clocks) or "none"
        title = f"compat_nvtx timing, totals over {self.world_size} ranks, clock: {clock}"
        return "\n".join(
            [title, table(["range", "ranks", "min", "median", "max", "slowest"], cells, "<>>>><"), *notes]
        )


def gather(group: Any = None) -> RankReport:
    """A collective: every rank of ``group`` must call it, and each gets the report. Print it for a table.

    >>> from compat_nvtx import timing
    >>> timing.gather().world_size  # with no process group
    1
    """
    gathered: list[Any] = [(rank() or 0, snapshot().rows)]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        mine, gathered = gathered[0], [None] * torch.distributed.get_world_size(group)
        torch.distributed.all_gather_object(gathered, mine, group)
    totals: dict[Path, dict[int, float]] = {}
    clocks = set()
    for number, rows in gathered:
        for row in rows:
            by_rank = totals.setdefault(row.path, {})
            if row.count and not row.unsplit_count:
                by_rank[number] = row.total_ms - row.compile_ms
                clocks.add(row.clock)
    rows = tuple(_over_ranks(path, totals[path]) for path in in_tree_order(totals))
    return RankReport(rows, len(gathered), tuple(sorted(clocks)))


def _over_ranks(path: Path, by_rank: dict[int, float]) -> RankRow:
    times = list(by_rank.values()) or [0.0]  # it is still open, or replayed, everywhere
    slowest = max(by_rank, key=by_rank.__getitem__, default=0)
    return RankRow(path, len(by_rank), min(times), statistics.median(times), max(times), slowest)
