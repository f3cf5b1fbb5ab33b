"""Audit one target in several processes, with another implementation of the ranges in each."""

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
    """The verdict is that of the user's own switch, but only live ranges have names."""
    report = audit_in_child(request, timeout)
    if report.tensorrt is None or report.implementation == "live":
        return report
    print("auditing again with ranges on, for their names", file=sys.stderr)
    live = dataclasses.replace(request, implementation="live", export=False)
    return _with_table_of(audit_in_child(live, timeout), report)


def audit_each(request: Request, timeout: float) -> list[Report]:
    reports = []
    for number, name in enumerate(IMPLEMENTATIONS, 1):
        print(f"[{number}/{len(IMPLEMENTATIONS)}] auditing with the {name} implementation", file=sys.stderr)
        reports.append(audit_in_child(dataclasses.replace(request, implementation=name), timeout))
    return [_with_table_of(reports[-1], report) for report in reports]


def _with_table_of(live: Report, report: Report) -> Report:
    if live.tensorrt != report.tensorrt:
        return report
    warnings = tuple(each for each in report.warnings if each != RANGES_ARE_OFF)
    return dataclasses.replace(report, tensorrt=live.tensorrt, warnings=warnings)


def all_agree(reports: list[Report]) -> bool:
    return len(set(map(_fingerprint, reports))) == 1


def _fingerprint(report: Report) -> tuple[object, ...]:
    places = tuple((each.filename, each.lineno) for each in (*report.breaks, *report.fallbacks))
    exports = tuple(export.ops for export in report.exports)
    return places if report.breaks_only else (*_counts(report), places, exports, report.tensorrt)


def _counts(report: Report) -> tuple[object, ...]:
    eager_ops = "?" if report.eager_ops is None else report.eager_ops
    findings = map(len, (report.breaks, report.fallbacks, report.recompiles))
    return report.graph_count, report.captured_ops, eager_ops, *findings


def as_table(reports: list[Report]) -> str:
    rows = [(report.implementation, *_counts(report), "pass" if report.ok else "FAIL") for report in reports]
    verdict = "The rows agree." if all_agree(reports) else "FAIL: the rows differ."
    return f"{table(_HEADER, rows, '<>>>>>><')}\n{verdict}"
