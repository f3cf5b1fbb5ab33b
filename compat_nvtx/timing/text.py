"""Timing rows as a table."""

from ..tables import milliseconds, printable, shortened, table, titled
from .auto.outside import OUTSIDE
from .folding import Way, name_of
from .rows import Record
from .view import TOP, View

MAX_LINES, MAX_WIDTH = 46, 120
_BAR_WIDTH = 10
_LEFT = ("range", " firsts", " bar", "clock", "bound")
_FIRST_TO_GO = ("p95", "median", " firsts", "first", "mean")
_FIRST_TO_GO_WITH_COSTS = (*_FIRST_TO_GO[:-1], "host", "self", "total", "bytes", "kept", "FLOPs")


def _cells(view: View, way: Way, *, fold: bool) -> dict[str, object]:
    cells, line = view.cells(way), way[-1]
    has_a_bar = view.costs is None and not line.total("unsplit_count")
    bar = "#" * round((cells["share"].number or 0) * _BAR_WIDTH) * has_a_bar
    clock = {"clock": cells.pop("clock")} if "clock" in cells else {}
    name = "  " * (len(way) - 1) + (shortened(line.title) if fold else line.title)
    return {"range": name, **cells, " bar": " ".join(filter(None, [bar, *view.marks(way)])), **clock}


def _largest(ways: list[Way]) -> list[Way]:
    """All top rows, and the largest others. A parent is at least as large as what is inside it."""
    size: dict[int, float] = {}
    for way in ways:
        own = way[-1].total("steady_ms") if not way[-1].total("unsplit_count") else float("inf")
        size[id(way[-1])] = min(own, size[id(way[-2])]) if way[1:] else own
    inner = sorted((way for way in ways if way[1:]), key=lambda way: -size[id(way[-1])])
    kept = set(map(id, inner[: max(MAX_LINES - (len(ways) - len(inner)), 0)]))
    return [way for way in ways if not way[1:] or id(way) in kept]


def _table(cells: list[dict[str, object]], columns: list[str], *, fold: bool) -> str:
    text = table(
        ["" if title.startswith(" ") else title for title in columns],
        [[each[title] for title in columns] for each in cells],
        "".join("<" if title in _LEFT else ">" for title in columns),
    )
    order = _FIRST_TO_GO_WITH_COSTS if "bound" in columns else _FIRST_TO_GO
    spare = next((title for title in order if title in columns), None)
    if fold and spare and max(map(len, text.splitlines())) > MAX_WIDTH:
        return _table(cells, [title for title in columns if title != spare], fold=fold)
    return text


def as_text(
    record: Record, owner: str | None = None, *, depth: int | None = None, fold: bool = True, top: int = TOP
) -> str:
    view = View(record, fold=fold)
    lines = [printable(", ".join(filter(None, ["compat_nvtx timing", owner, *view.scope()])))]
    ways = [way for way in view.ways if depth is None or len(way) <= depth]
    shown = _largest(ways) if fold else ways
    if cells := [_cells(view, way, fold=fold) for way in shown]:
        lines.append(_table(cells, list(cells[0]), fold=fold))
    elif not record.has_package:
        lines.append("No range was timed.")
    if len(shown) < len(ways):
        lines.append(
            f"{len(ways) - len(shown):,} smaller rows are in the files; see `compat-nvtx report --unfold`."
        )
    lines += [*view.notes(shown), *_outside(view)]
    gains = list(view.costs.gains(view.whole_ms, top)) if view.costs else []
    lines += gains or _largest_self_times(view, top)
    return "\n".join([*lines, *(view.costs.memory(top) if view.costs else ())])


def _largest_self_times(view: View, top: int) -> list[str]:
    cells = []
    for way in view.largest_self_times(top):
        own, slowest = way[-1].own_ms, way[-1].standing_out()
        name = shortened(name_of(way), 80) + (f" ! {shortened(slowest, 16)}" if slowest else "")
        cells.append([f"{own / (view.whole_ms or 1):.1%}", milliseconds(own), name])
    return titled("Largest self times, at the steady rate:", cells, ">><")


def _outside(view: View) -> list[str]:
    cells = [
        [f"{each.share:.0%}", shortened(each.name), shortened(f"{each.file}:{each.line}", 60)]
        for each in view.functions_outside()
    ]
    return titled(f"Most of {OUTSIDE}, by samples of the stack:", cells, "><<")
