"""``report --range``: the kernels of some ranges."""

from collections.abc import Callable, Iterable, Iterator

from ...tables import printable
from ..cost_records import Costs
from ..folding import as_lines, name_of, paths_called
from ..rows import Record
from ..summing import as_one
from .text import CostText


def kernels_of(record: Record, matching: Callable[[Iterable[str]], set[str]], *, fold: bool) -> Iterator[str]:
    """Of each range whose path matches, as the file or the table spells that, and of the ranges inside it."""
    ways = list(as_lines(record.rows, fold=True).walk())
    chosen = paths_called([record.rows], matching)
    for row in record.rows:
        if row.path[:-1] in chosen:
            chosen.add(row.path)
    text = CostText(record.costs or Costs(), ways)
    for way in ways:
        rows = [row for _, row in way[-1].rows if row.path in chosen]
        for alike in filter(None, [rows] if fold else [[row] for row in rows]):
            title = (
                f"{name_of(way)}, the mean of {len(alike):,} ranges" if alike[1:] else "/".join(alike[0].path)
            )
            kernels = as_one(alike, alike[0].path).kernels
            yield printable(
                title
                + (": not measured" if kernels is None else "" if kernels else ": no kernels of its own")
            )
            yield from text.kernels(kernels) if kernels else ()
