"""What a page shows, as data. Its texts are the very cells of the text's tables, so the two agree."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ...errors import InputError
from ...listeners.open_ranges.calls import RangePath
from ...tables import Cell, in_bytes, milliseconds, printable
from .. import comparison_table, ranks
from ..comparison import Change, Comparison
from ..cost_records import Source
from ..folding import Way, name_of
from ..origin import Origin
from ..rows import Record
from ..summing import as_one
from ..view import TOP, View

if TYPE_CHECKING:
    from ..costing.answer import Answer

Data = dict[str, Any]


def _node(name: str, cells: Iterable[Cell], inside: Sequence[Data] = (), **more: object) -> Data:
    """A row of a tree. What it lacks is left out, since a page may have 10,000."""
    cells = list(cells)
    texts = [" ".join(each.text.split()) for each in cells]
    numbers = [each.number and float(f"{each.number:.6g}") for each in cells]
    optional = {key: value for key, value in {"inside": inside, **more}.items() if value}
    return {"name": printable(name), "texts": texts, "numbers": numbers, **optional}


def _time(value: float) -> str:
    return " ".join(milliseconds(value).split())


def _lines(sources: Iterable[Source]) -> list[list[str]]:
    return [[printable(each.line), printable(each.text)] for each in sources]


def of_record(record: Record) -> Data:
    view, whole, origin = View(record, fold=True), View(record, fold=False), record.origin or Origin()
    step = record.whole_step and record.whole_step.mean_ms
    facts = [step and f"{_time(step)} a step", *view.scope(), origin.device]
    facts += [
        origin.torch and f"torch {origin.torch}",
        origin.exit_status and f"exit status {origin.exit_status}",
    ]
    data: Data = {
        "title": printable(origin.script or "compat_nvtx"),
        "facts": [printable(each) for each in facts if each],
        "tree": _tree(view),
        "unfolded": _tree(whole) if len(whole.ways) > len(view.ways) else None,
        "outside": [
            {
                "figures": [f"{each.share:.0%}"],
                "name": printable(each.name),
                "lines": [[printable(f"{each.file}:{each.line}"), ""]],
            }
            for each in view.functions_outside()
        ],
        "notes": view.notes(view.ways),
    }
    if view.costs:
        answer = view.costs.answer
        data |= {
            "gains": _gains(view, answer),
            "memory": _memory(answer),
            "roofline": _roofline(view, answer),
        }
    if not data.get("gains"):
        data["selfTimes"] = [_entry(view, way, way[-1].own_ms) for way in view.largest_self_times(TOP)]
    return data


def _gains(view: View, answer: "Answer") -> list[Data]:
    return [
        {
            **_entry(view, way, gain.milliseconds),
            "bound": gain.bound,
            "lines": _lines(map(answer.source, gain.lines)),
        }
        for way, gain in answer.gains(TOP)
    ]


def _entry(view: View, way: Way, time: float) -> Data:
    figures = f"{time / (view.whole_ms or 1):.1%}", _time(time)
    return {"figures": figures, "name": printable(name_of(way)), "place": _place(view, way)}


def _place(view: View, way: Way) -> list[int]:
    """The number of each line on the way among its siblings."""
    pairs = itertools.pairwise((view.root, *way))
    return [next(index for index, each in enumerate(parent.inside) if each is line) for parent, line in pairs]


def _tree(view: View) -> Data:
    def node(way: Way) -> Data:
        line, cells = way[-1], view.cells(way)
        return _node(
            line.title,
            (cell for title, cell in cells.items() if not title.startswith(" ")),
            [node((*way, each)) for each in line.inside],
            time=float(f"{line.total('steady_ms'):.6g}"),
            marks=view.marks(way),
            kernels=list(_kernels(view.costs.answer, way)) if view.costs else None,
        )

    columns = [title for title in view.cells(view.ways[0]) if not title.startswith(" ")] if view.ways else []
    return {"columns": columns, "nodes": [node((line,)) for line in view.root.inside]}


def _kernels(answer: "Answer", way: Way) -> Iterator[Data]:
    from ..costing.text import amounts_of, slowest_first, tensors_of

    for kernel in slowest_first(as_one([row for _, row in way[-1].rows], ()).kernels or ()):
        yield {
            "name": printable(kernel.name),
            "amounts": [" ".join(each.split()) for each in amounts_of(kernel)],
            "detail": printable(
                "; ".join(
                    filter(None, [tensors_of(kernel), ", ".join(kernel.ops) * (kernel.ops != (kernel.name,))])
                )
            ),
            "lines": _lines(map(answer.source, kernel.lines)),
        }


def _memory(answer: "Answer") -> Data | None:
    if (memory := answer.costs.memory) is None:
        return None

    def entry(size: int, name: str, line: str | None = None) -> Data:
        lines = _lines([answer.source(line)] if line else [])
        return {"figures": [in_bytes(size)], "name": printable(name), "lines": lines}

    return {
        "peak": entry(memory.peak.size, answer.name_at(memory.peak.path), memory.peak.line),
        "device": printable(answer.costs.device),
        "holders": [entry(each.size, each.name, each.line) for each in answer.holders(TOP)],
        "before": memory.before,
        "levels": [
            [each.size, printable(answer.name_at(each.path[:1])), printable(answer.name_at(each.path))]
            for each in memory.levels
        ],
    }


def _roofline(view: View, answer: "Answer") -> Data:
    """It has the ranges that multiply in kernels of their own. Their parents would only repeat them."""
    points = []
    for way in view.ways:
        figures = answer.figures(way[-1])
        multiplies = any(kernel.flops for _, row in way[-1].rows for kernel in row.kernels or ())
        if multiplies and figures and figures.flops.a_second and figures.bytes_moved.a_second:
            rates = {"flops": figures.flops.a_second, "bytes": figures.bytes_moved.a_second}
            points.append((way[-1].total("steady_ms"), way, {**rates, "bound": figures.bound}))
    largest = sorted(points, key=lambda each: -each[0])[:200]
    return {
        "points": [{**_entry(view, way, time), **point, "time": time} for time, way, point in largest],
        "peaks": {
            printable(each.kind): each.per_second for each in answer.costs.peaks if each.per_second > 0
        },
    }


def of_comparison(before: Record, after: Record, failure: str, only: Collection[RangePath] | None) -> Data:
    data: Data = {"failure": failure, "notes": []}
    with contextlib.suppress(InputError):  # records with no range in common can still be compared by counts
        data |= _changes_of_time(comparison_table.ComparisonView(Comparison(before, after)))
    if before.costs and after.costs:
        from ..costing.counts import CountComparison
        from ..costing.counts_table import CountsView

        counts = CountsView(CountComparison(before, after, only), TOP)
        rises = [
            {"figures": [each.amount], "name": each.where, "lines": _lines(each.sources)}
            for each in counts.rises()
        ]
        data |= {
            "counts": counts.rows(),
            "rises": rises,
            "notes": [*data["notes"], *map(printable, counts.notes())],
        }
    return data


def _changes_of_time(view: comparison_table.ComparisonView) -> Data:
    def node(change: Change) -> Data:
        cells = [*comparison_table.cells_of(change), Cell(view.why(change))]
        return _node(change.name, cells, list(map(node, change.inside)))

    largest = [
        {
            "figures": ["+-"[rise < 0] + _time(abs(rise))],
            "name": printable(change.path),
            "why": view.why(change),
        }
        for rise, change in view.largest_changes(TOP)
    ]
    columns = [*comparison_table.COLUMNS[1:-1], "verdict", "why"]
    return {
        "headline": view.headline(),
        "largest": largest,
        "tree": {"columns": columns, "nodes": [node(view.comparison.whole)]},
        "notes": list(map(printable, [*view.method(), *view.notes(), *view.differences_in_words()])),
    }


def of_ranks(report: ranks.RankReport) -> Data:
    inside: dict[tuple[str, ...], list[Data]] = {(): []}
    longest = max((row.max_ms for row in report.folded), default=0) or 1
    for row in report.folded:
        spread = [each / longest for each in (row.min_ms, row.median_ms, row.max_ms)]
        node = _node(row.path[-1], ranks.rank_cells(row), spread=spread if row.ranks else None)
        inside[row.path[:-1]].append(node)
        inside[row.path] = node["inside"] = []
    return {
        "count": report.world_size,
        "tree": {"columns": ranks.RANK_COLUMNS[1:], "nodes": inside[()]},
        "leads": [
            {"figures": [" ".join(time.split()), rank], "name": name}
            for time, rank, name in report.leads(TOP)
        ],
    }
