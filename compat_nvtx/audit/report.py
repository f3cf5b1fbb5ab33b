"""The report that an audit returns. It prints as text, and converts to JSON and back."""

import dataclasses
import html
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..util.files import versioned
from ..util.typed_json import from_json
from .results import Recompile, Results
from .text import as_text

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, repr=False)
class Report(Results):
    """The result of an audit. ``ok`` is its verdict, and printing it shows each finding with its line.

    ``audit``, ``assert_no_graph_breaks`` and ``watch`` produce one. ``problems`` lists why it failed, and
    ``breaks``, ``fallbacks`` and ``recompiles`` hold the findings. The fields are declared in ``Results``.
    """

    @classmethod
    def unfinished(cls) -> "Report":
        """Return a report with no results yet, which ``finish`` fills in."""
        return object.__new__(cls)

    def finish(self, results: "Report") -> None:
        """Fill in an unfinished report in place, since ``watch`` has already handed it to the user."""
        vars(self).update(vars(results))

    if not TYPE_CHECKING:  # Otherwise a type checker would accept any attribute name.

        def __getattr__(self, name):
            if not vars(self) and not name.startswith("_"):
                raise AttributeError("the report has no results until its `with watch()` block has ended")
            raise AttributeError(f"a report has no attribute {name!r}")

    def to_dict(self) -> dict[str, Any]:
        """Return the report as a dict for JSON, with its format's name and version."""
        return versioned("audit", FORMAT_VERSION, {"ok": self.ok, **dataclasses.asdict(self)})

    def __repr__(self) -> str:
        return as_text(self) if vars(self) else "<the report of an audit that is still running>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def report_from_dict(content: dict[str, Any]) -> Report:
    """Rebuild a report from the result of ``Report.to_dict``."""
    fields = {key: value for key, value in content.items() if key not in ("format", "version", "ok")}
    return from_json(Report, fields, "the report")


def merged(reports: Sequence[Report]) -> Report:
    """Combine the reports of several processes or tests.

    Each finding is listed once. Each count is the highest, so it does not grow with the number of ranks.
    """
    breaks = {(each.filename, each.lineno): each for report in reports for each in report.breaks}
    fallbacks = {(each.filename, each.function): each for report in reports for each in report.fallbacks}
    recompiles: list[Recompile] = []
    for report in reports:
        listed = Counter((each.filename, each.function) for each in recompiles)
        for each in report.recompiles:
            listed[each.filename, each.function] -= 1
            if listed[each.filename, each.function] < 0:
                recompiles.append(each)
    eager_ops = [report.eager_ops for report in reports]
    return dataclasses.replace(
        max(reports, key=lambda report: (report.graph_count, report.captured_ops)),
        eager_ops=None if None in eager_ops else max(each or 0 for each in eager_ops),
        calls=max(report.calls for report in reports),
        breaks=tuple(breaks.values()),
        fallbacks=tuple(fallbacks.values()),
        recompiles=tuple(recompiles),
        warnings=tuple(dict.fromkeys(each for report in reports for each in report.warnings)),
        breaks_only=all(report.breaks_only for report in reports),
        error=next((report.error for report in reports if report.error), None),
    )
