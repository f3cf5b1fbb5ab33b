"""The view of a comparison of counts."""

from ..tables import shortened
from .counts import CountComparison
from .document import Column, Entry, Notes, Section, Table
from .folding import Folding

_COLUMNS = (Column("count", is_text=True), Column("A"), Column("B"), Column("change", is_text=True))
_MAX_CULPRITS = 3


def counts_view(comparison: CountComparison, top: int) -> Section:
    counts, folding = comparison.counts(), Folding(comparison.after.rows)
    rows = [[each.title, each.shown(each.before), each.shown(each.after), each.change()] for each in counts]
    findings = []
    for count in counts:
        if count.has_risen():
            for culprit in comparison.culprits(count, min(top, _MAX_CULPRITS)):
                where = folding.short_path(culprit.path)
                if culprit.other_ranges:
                    where += f" and {culprit.other_ranges:,} more"
                findings.append(
                    Entry([f"{count.title} +{count.shown(culprit.rise)}"], where, sources=culprit.sources)
                )
    method = f"The counts are of {shortened(comparison.unit.name, 72)}, as it was measured once."
    table = Table("counts", "The work of a step", _COLUMNS, rows, findings=findings)
    return Section([table, Notes([method, *comparison.warnings()])])
