"""Audit one target once per implementation of ranges, each in its own process, and compare the results."""

import dataclasses
import sys

from ..util.tables import table
from .parent import audit_in_child
from .report import Report
from .request import Request
from .tensorrt import RANGES_ARE_OFF

IMPLEMENTATIONS = ("class", "generator", "live")
_HEADER = (
    "implementation",
    "graphs",
    "captured ops",
    "eager ops",
    "breaks",
    "fallbacks",
    "recompiles",
    "verdict",
)


def audit_as_it_is(request: Request, timeout: float) -> Report:
    """Audit the target with ranges on or off as the user has set them.

    If ranges are off in a TensorRT audit, a second run with them on supplies the range names for the table of
    engines. The verdict still comes from the first run.
    """
    report = audit_in_child(request, timeout)
    if report.tensorrt is None or report.implementation == "live":
        return report
    print("auditing again with ranges on, for their names", file=sys.stderr)
    live = dataclasses.replace(request, implementation="live", export=False)
    return _with_table_of(audit_in_child(live, timeout), report)


def audit_each(request: Request, timeout: float) -> list[Report]:
    """Audit the target once with each implementation, and return the reports in that order."""
    reports = []
    for number, name in enumerate(IMPLEMENTATIONS, 1):
        print(f"[{number}/{len(IMPLEMENTATIONS)}] auditing with the {name} implementation", file=sys.stderr)
        reports.append(audit_in_child(dataclasses.replace(request, implementation=name), timeout))
    return [_with_table_of(reports[-1], report) for report in reports]


def _with_table_of(live: Report, report: Report) -> Report:
    """Copy the per-range table of engines from ``live`` into ``report``, if their totals are equal."""
    if live.tensorrt != report.tensorrt:
        return report
    warnings = tuple(each for each in report.warnings if each != RANGES_ARE_OFF)
    return dataclasses.replace(report, tensorrt=live.tensorrt, warnings=warnings)


def all_agree(reports: list[Report]) -> bool:
    """Return whether every implementation gave the same results."""
    return len(set(map(_fingerprint, reports))) == 1


def _fingerprint(report: Report) -> tuple[object, ...]:
    """Return the parts of a report that must be equal across implementations."""
    places = tuple((each.filename, each.lineno) for each in (*report.breaks, *report.fallbacks))
    exports = tuple(export.ops for export in report.exports)
    return places if report.breaks_only else (*_counts(report), places, exports, report.tensorrt)


def _counts(report: Report) -> tuple[object, ...]:
    eager_ops = "?" if report.eager_ops is None else report.eager_ops
    findings = map(len, (report.breaks, report.fallbacks, report.recompiles))
    return report.graph_count, report.captured_ops, eager_ops, *findings


def as_table(reports: list[Report]) -> str:
    """Format the reports as a table with one row per implementation."""
    rows = [(report.implementation, *_counts(report), "pass" if report.ok else "FAIL") for report in reports]
    verdict = "The rows agree." if all_agree(reports) else "FAIL: the rows differ."
    return f"{table(_HEADER, rows, '<>>>>>><')}\n{verdict}"
