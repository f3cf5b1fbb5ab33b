"""A comparison of counts, as a reader is shown it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import markdown
from ...tables import printable, shortened, table
from ..cost_records import Source
from ..folding import short_path
from .counts import CountComparison

COLUMNS = ("count", "A", "B", "")


class Rise(NamedTuple):
    amount: str
    where: str
    sources: Sequence[Source]


class CountsView:
    def __init__(self, comparison: CountComparison, top: int) -> None:
        self._comparison, self._top, self.counts = comparison, top, comparison.counts()

    def rows(self) -> list[list[str]]:
        return [
            [each.title, each.shown(each.before), each.shown(each.after), each.change()]
            for each in self.counts
        ]

    def notes(self) -> list[str]:
        return [
            f"The counts are of {shortened(self._comparison.unit, 72)}, as it was measured once.",
            *self._comparison.warnings(),
        ]

    def rises(self) -> Iterator[Rise]:
        for count in (each for each in self.counts if each.has_risen()):
            for rise, path, others, sources in self._comparison.culprits(count, min(self._top, 3)):
                where = shortened(short_path(path), 80) + f" and {others:,} more" * bool(others)
                yield Rise(f"{count.title} +{count.shown(rise)}", where, sources)

    def as_text(self) -> str:
        lines = [table(COLUMNS, self.rows(), "<>><"), *map(printable, self.notes())]
        for amount, where, sources in self.rises():
            lines.append(f"{amount} in {where}")
            lines += (printable(f"        {each.line}  {each.text}") for each in sources)
        return "\n".join(lines)

    def as_markdown(self) -> list[str]:
        rises = [
            f"- {amount} in {markdown.text(markdown.Code(where))}"
            + "".join(
                f"\n  - {markdown.text(markdown.Code(f'{each.line}  {each.text}'))}" for each in sources
            )
            for amount, where, sources in self.rises()
        ]
        notes = markdown.text(" ".join(self.notes()))
        return [markdown.table(COLUMNS, self.rows(), "<>><"), *["\n".join(rises)] * bool(rises), notes]
