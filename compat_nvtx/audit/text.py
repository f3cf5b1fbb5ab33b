"""Format an audit's results as text."""

import dataclasses
import itertools
from collections.abc import Sequence

from ..util.tables import printable, table
from .paths import installed_path, short_path
from .results import Place, Placement, Results, TensorRT

_MAX_UNFOLDED_ROWS = 40
_CAUSES = {"profiling": "caused by profiling code", "model": "the model's own", "deliberate": "deliberate"}
_IN_BASELINE = " (in the baseline)"


def as_text(report: Results) -> str:
    """Return the report as it is printed: the verdict, the counts, each finding, and then the notes."""
    eager = "unknown" if report.eager_ops is None else report.eager_ops
    lines = [
        f"FAIL: {'; '.join(report.problems)}"
        if report.problems
        else "PASS" + (": within the baseline" if report.baseline else ""),
        f"graphs: {report.graph_count}, ops captured: {report.captured_ops}, ops run eagerly: {eager}"
        f" (torch._dynamo.explain's break count: {report.explain_break_count})",
    ]
    if report.error is not None:
        lines.append(f"A compiled call raised: {report.error}")
    if not (report.graph_count or report.breaks or report.exports or report.error):
        lines.append(
            "The compiled code holds no tensor op that Dynamo traces."
            if report.calls
            else "No compiled function was called."
        )
    if report.tensorrt:
        lines.append(
            f"TensorRT engines: {report.tensorrt.engines}, ops in them: {report.tensorrt.ops_in_engines},"
            f" ops left to PyTorch: {report.tensorrt.ops_outside_engines}"
        )
        lines += ["", *_engine_table(report.tensorrt)] if report.tensorrt.rows else []
    for export in report.exports:
        lines.append(
            f"{'strict' if export.strict else 'non-strict'} export: {export.error or f'{export.ops} ops'}"
        )
    for found in report.breaks:
        title = f"Graph break, {_CAUSES[found.cause]}{_IN_BASELINE * found.in_baseline}"
        lines += _section(
            title,
            found,
            source=found.source,
            range=found.range,
            reason=found.reason,
            replacement=found.replacement,
        )
        lines += [_detail("hint", hint) for hint in found.hints]
    for fallback in report.fallbacks:
        lines += _section(
            f"Fell back to eager{_IN_BASELINE * fallback.in_baseline}", fallback, reason=fallback.reason
        )
    for again in report.recompiles:
        lines += _section(
            f"Recompile, {_CAUSES[again.cause]}{_IN_BASELINE * again.in_baseline}",
            again,
            guard=again.guard,
            replacement=again.replacement,
        )
    notes = list(report.warnings)
    if any(
        each.cause == "profiling" and "nvtx" in each.source + each.reason and installed_path(each.filename)
        for each in report.breaks
    ):
        notes.append("compat_nvtx.patch_nvtx() cures NVTX calls in installed packages; try --patch-nvtx.")
    lines += ["", *(f"Note: {note}" for note in notes)] if notes else []
    return "\n".join(map(printable, lines))


def _section(title: str, place: Place, **details: str | None) -> list[str]:
    heading = f"{title}: {short_path(place.filename)}:{place.lineno}, in {place.function}"
    return ["", heading, *(_detail(name, text) for name, text in details.items() if text)]


def _detail(name: str, text: str) -> str:
    return f"    {name + ':':<13}{text}"


def _engine_table(tensorrt: TensorRT) -> list[str]:
    rows: list[tuple[object, ...]] = []
    for row in _folded(tensorrt.rows, "/" if tensorrt.rows_by == "range" else "."):
        reasons: dict[str, list[str]] = {}
        for each in row.outside:
            reasons.setdefault(each.reason, []).append(each.op + f" x{each.count}" * (each.count > 1))
        first, *others = [f"{reason}: {', '.join(ops)}" for reason, ops in reasons.items()] or [""]
        engines = ", ".join(map(str, row.engines)) or "-"
        rows.append((row.name, engines, row.ops_in_engines, row.ops_outside_engines, first))
        rows += [("", "", "", "", other) for other in others]
    header = (tensorrt.rows_by, "engine", "ops inside", "outside", "why")
    return table(header, rows, "<<>><").splitlines()


def _folded(rows: Sequence[Placement], separator: str) -> list[Placement]:
    """Shorten a long table by merging all rows under one name, if their ops are all in the same engine."""
    if len(rows) <= _MAX_UNFOLDED_ROWS:
        return list(rows)

    def parents(row: Placement) -> list[str]:
        return list(itertools.accumulate(row.name.split(separator), lambda a, b: a + separator + b))

    inside: dict[str, list[Placement]] = {}
    for row in rows:
        for parent in parents(row):
            inside.setdefault(parent, []).append(row)
    whole = {
        name: dataclasses.replace(
            group[0], name=f"{name}{separator}*", ops_in_engines=sum(each.ops_in_engines for each in group)
        )
        for name, group in inside.items()
        if len(group) > 1 and all(each.engines == group[0].engines[:1] and not each.outside for each in group)
    }
    return list(
        dict.fromkeys(next((whole[each] for each in parents(row) if each in whole), row) for row in rows)
    )
