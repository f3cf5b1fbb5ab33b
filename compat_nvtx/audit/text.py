"""A report for people."""

from typing import TYPE_CHECKING

from ..tables import printable
from .paths import installed_path, short_path

if TYPE_CHECKING:
    from .report import Place, Report

_CAUSES = {"profiling": "caused by profiling code", "model": "the model's own"}


def as_text(report: "Report") -> str:
    eager = "unknown" if report.eager_ops is None else report.eager_ops
    lines = [
        f"FAIL: {'; '.join(report.problems)}"
        if report.problems
        else "PASS" + (": within the baseline" if report.baseline else ""),
        f"graphs: {report.graph_count}, ops captured: {report.captured_ops}, ops run eagerly: {eager}"
        f" (torch._dynamo.explain's break count: {report.explain_break_count})",
    ]
    if not report.graph_count and not report.breaks:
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
    for export in report.exports:
        lines.append(
            f"{'strict' if export.strict else 'non-strict'} export: {export.error or f'{export.ops} ops'}"
        )
    for found in report.breaks:
        title = f"Graph break, {_CAUSES[found.cause]}{' (in the baseline)' * found.in_baseline}"
        lines += _section(
            title,
            found,
            source=found.source,
            range=found.range,
            reason=found.reason,
            replacement=found.replacement,
        )
    for fallback in report.fallbacks:
        lines += _section("Fell back to eager", fallback, reason=fallback.reason)
    for again in report.recompiles:
        lines += _section(
            f"Recompile, {_CAUSES[again.cause]}", again, guard=again.guard, replacement=again.replacement
        )
    notes = list(report.warnings)
    if any(
        each.cause == "profiling" and "nvtx" in each.source + each.reason and installed_path(each.filename)
        for each in report.breaks
    ):
        notes.append("compat_nvtx.patch_nvtx() cures NVTX calls in installed packages; try --patch-nvtx.")
    lines += ["", *(f"Note: {note}" for note in notes)] if notes else []
    return "\n".join(map(printable, lines))


def _section(title: str, place: "Place", **details: str | None) -> list[str]:
    heading = f"{title}: {short_path(place.filename)}:{place.lineno}, in {place.function}"
    return ["", heading, *(f"    {name + ':':<13}{text}" for name, text in details.items() if text)]
