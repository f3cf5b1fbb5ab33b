"""Timing rows as a table."""

from collections.abc import Iterator

from ..listeners.totals.compilations import Compilations
from ..listeners.totals.replays import REPLAY
from ..listeners.totals.tree import MAX_DEPTH, MAX_PATHS, OVERFLOW
from ..settings import TIME_GRAPHS
from ..tables import milliseconds, printable, shortened, table
from .auto.outside import OUTSIDE
from .folding import Line, Way, as_lines
from .rows import Record

MAX_LINES, MAX_WIDTH, TOP = 46, 120, 5
_BAR_WIDTH = 10
_LEFT = ("range", " firsts", " bar", "clock", "bound")
_FIRST_TO_GO = ("p95", "median", " firsts", "first", "mean")
_FIRST_TO_GO_WITH_COSTS = (*_FIRST_TO_GO[:-1], "host", "self", "total", "bytes", "kept", "FLOPs")
CLOCKS = {"cpu": "CPU (monotonic)", "cuda": "CUDA events"}


def _cells(way: Way, everything: float, *, fold: bool, has_bar: bool) -> dict[str, object]:
    """By the columns' titles. Those that start with a space have none."""
    line, parent = way[-1], way[-2] if way[1:] else None
    rows, count, firsts = (
        [row for _, row in line.rows],
        int(line.total("count")),
        int(line.total("first_count")),
    )
    only = len(rows) == 1
    whole = parent.total("steady_ms") if parent else everything
    share = None if any(row.share is None for row in rows) else min(line.total("steady_ms") / (whole or 1), 1)
    later = sum(row.mean_ms * (row.count - row.first_count) for row in rows if row.mean_ms is not None)
    times = {
        "total": line.total("total_ms"),
        "host": None if any(row.host_ms is None for row in rows) else line.total("host_ms"),
        "self": line.total("self_ms"),
        "mean": later / (count - firsts) if count > firsts else None,
        "median": rows[0].median_ms if only else None,
        "p95": rows[0].p95_ms if only else None,
    }
    marks = ["#" * round((share or 0) * _BAR_WIDTH) * has_bar]
    if replayed := int(line.total("unsplit_count")):
        marks = [f"+{replayed:,} replayed"]
    if line.total("overlapped_ms"):
        marks.append("other stream")
    if (slowest := line.standing_out()) and line.total("steady_ms") > 0.01 * everything:
        marks.append(f"! {shortened(slowest, 16)}")
    return {
        "range": "  " * (len(way) - 1) + (shortened(line.title) if fold else line.title),
        "calls": f"{'~' * bool(line.total('estimated_count'))}{count:,}" if count else "-",
        **{title: milliseconds(time if count else None) for title, time in times.items()},
        "first": milliseconds(line.total("first_ms") if firsts else None),
        " firsts": f"({firsts})" * (firsts > len(rows)),
        "share": "-" if share is None else f"{share:.1%}",
        " bar": " ".join(filter(None, marks)),
        "clock": rows[0].clock if len({row.clock for row in rows}) == 1 else "mixed",
    }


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
    clocks = {row.clock for row in record.rows if row.count} or {"cpu"}
    clock = CLOCKS.get(next(iter(clocks))) if len(clocks) == 1 else None
    steps = f"{record.step_count:,} steps" if record.step_count > 1 else None
    scope = [owner, f"steps {record.steps}" if record.steps else steps, f"clock: {clock or 'by row'}"]
    lines = [printable(", ".join(filter(None, ["compat_nvtx timing", *scope])))]
    root = as_lines(record.rows, fold=fold)
    every = list(root.walk())
    ways = [way for way in every if depth is None or len(way) <= depth]
    shown = _largest(ways) if fold else ways
    everything = sum(each.total("steady_ms") for each in root.inside)
    cells = [_cells(way, everything, fold=fold, has_bar=record.costs is None) for way in shown]
    if record.costs is None:
        ending = [*_outside(record), *_largest_self_times(every, root, top)]
    else:
        from .costing.text import CostText

        costs = CostText(record.costs, every)
        cells = [_with_columns(each, costs.cells(way[-1])) for each, way in zip(cells, shown, strict=True)]
        ending = [*costs.notes(), *_outside(record), *costs.gains(everything, top), *costs.memory(top)]
    if cells:
        unneeded = ["clock"] * bool(clock) + ["host"] * (clocks == {"cpu"})
        lines.append(_table(cells, [title for title in cells[0] if title not in unneeded], fold=fold))
    elif not record.has_package:
        lines.append("No range was timed.")
    if len(shown) < len(ways):
        lines.append(
            f"{len(ways) - len(shown):,} smaller rows are in the files; see `compat-nvtx report --unfold`."
        )
    lines += _notes(record, any("! " in str(each[" bar"]) for each in cells))
    return "\n".join([*lines, *ending])


def _with_columns(cells: dict[str, object], more: dict[str, object]) -> dict[str, object]:
    """The marks stay last."""
    return {
        **{title: cell for title, cell in cells.items() if title != " bar"},
        **more,
        " bar": cells[" bar"],
    }


def _largest_self_times(ways: list[Way], root: Line, top: int) -> list[str]:
    known = [way for way in ways if way[-1].total("count") and not way[-1].total("unsplit_count")]
    if not top or len(known) < 2:
        return []
    whole, cells = sum(each.total("steady_ms") for each in root.inside) or 1, []
    for way in sorted(known, key=lambda way: -way[-1].own_ms)[:top]:
        slowest = way[-1].standing_out()
        name = shortened("/".join(line.name for line in way), 80) + (
            f" ! {shortened(slowest, 16)}" if slowest else ""
        )
        cells.append([f"{way[-1].own_ms / whole:.1%}", milliseconds(way[-1].own_ms), name])
    return ["Largest self times, at the steady rate:", *table(["", "", ""], cells, ">><").splitlines()[1:]]


def _outside(record: Record) -> list[str]:
    """Shown if the time outside ranges is worth a look. A function with a sample or two may be chance."""
    row = next((row for row in record.rows if row.path == (OUTSIDE,)), None)
    functions = [each for each in record.outside[:TOP] if each.samples > 2 and each.share >= 0.05]
    if row is None or (row.share or 0) < 0.05 or not functions:
        return []
    cells = [
        [f"{each.share:.0%}", shortened(each.name), shortened(f"{each.file}:{each.line}", 60)]
        for each in functions
    ]
    return [
        f"Most of {OUTSIDE}, by samples of the stack:",
        *table(["", "", ""], cells, "><<").splitlines()[1:],
    ]


def compiling(compilations: Compilations | None) -> Iterator[str]:
    if compilations is not None and compilations.total_ms:
        later = f", which took {milliseconds(compilations.later_ms)}" * bool(compilations.later_count)
        total = f"torch compiled for {milliseconds(compilations.total_ms)}, which self times leave out."
        yield " ".join(
            f"{total} Compilations after the first step: {compilations.later_count:,}{later}.".split()
        )
    elif compilations is not None:
        yield "torch compiled nothing."


def _notes(record: Record, has_marks: bool) -> Iterator[str]:
    rows = record.rows
    if any(row.first_count for row in rows):
        others = "any in which torch compiled" + " or costs were measured" * (record.costs is not None)
        yield f"Averages and shares leave out `first`: a range's first call, and {others}."
    if record.compilations is None and any(row.compile_ms for row in rows):
        yield "Self leaves out the time that torch spent compiling."
    yield from compiling(record.compilations)
    if has_marks:
        yield "! names one that takes far longer than its siblings."
    if any(row.unsplit_count for row in rows):
        yield f"Replayed calls are not in their rows, but in {REPLAY}. {TIME_GRAPHS}=1 splits that."
    if any(row.estimated_count for row in rows):
        yield "~ marks ranges in CUDA graphs: some replays were measured, and the rest divided alike."
    if record.overflow:
        yield (
            f"{record.overflow:,} calls were past the limit of {MAX_PATHS:,} paths or {MAX_DEPTH} levels;"
            f" their time is under {OVERFLOW}."
        )
    if record.skipped:
        yield skipped_note(record.skipped)
    if record.untimed_device and rows:
        yield untimed_note(record.untimed_device)
    if record.has_package:
        yield "Timing cannot see inside a package of AOTInductor; `compat-nvtx run --nsys` shows its ranges."
    if record.unfinished:
        yield f"{record.unfinished:,} calls are left out: the device had not finished them, and may be stuck."


def untimed_note(device: str) -> str:
    return f"Work on {printable(device)} is timed only as far as its launch: no range waits for the device."


def skipped_note(count: int) -> str:
    return f"{count:,} calls were not timed: CUDA was capturing a graph (its events have no time) or failed."
