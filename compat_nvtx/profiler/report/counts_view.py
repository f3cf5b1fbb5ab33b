"""Build the report section that compares the counts of two runs."""

from collections.abc import Sequence

from ...util.tables import shortened
from .counts import CountComparison
from .document import Column, Entry, Notes, Section, Table
from .folding import Folding

_COLUMNS = (Column("count", is_text=True), Column("A"), Column("B"), Column("change", is_text=True))
_MAX_CULPRITS = 3


def counts_view(comparison: CountComparison, top: int, title: str, refusals: Sequence[str]) -> Section:
    counts, folding = comparison.counts(), Folding(comparison.after.rows)
    known_to_b, folding_of_a = {row.path for row in comparison.after.rows}, Folding(comparison.before.rows)
    rows = [count.cells() for count in counts]
    findings = []
    for count in counts:
        if count.is_comparable and not count.is_the_same():
            sign = "+" if count.has_risen() else "-"
            for culprit in comparison.culprits(count, min(top, _MAX_CULPRITS)):
                where = (folding if culprit.path in known_to_b else folding_of_a).short_path(culprit.path)
                if culprit.other_ranges:
                    where += f" and {culprit.other_ranges:,} more"
                findings.append(
                    Entry(
                        [f"{count.title} {sign}{count.shown(culprit.rise)}"], where, sources=culprit.sources
                    )
                )
    method = f"The counts are of {shortened(comparison.unit.name, 72)}. Memory is that of the whole run."
    table = Table("counts", title, _COLUMNS, rows, findings=findings)
    return Section([table, Notes([method, *refusals, *comparison.warnings()])])
