"""Build the report section that compares the times of two runs."""

from collections.abc import Iterator, Sequence

from ...util.tables import Cell, in_words, shortened, time_cell
from . import notes, timeline_view
from .changes import Change
from .comparison import Comparison, Difference, differences, goes_on
from .counts import CountComparison
from .document import Block, Column, Entry, Node, Note, Notes, Ranking, Section, Statement, Table, Tree
from .estimates import Estimate
from .refusals import refusals_of_times

_COLUMNS = (
    Column("A"),
    Column("B"),
    Column("B/A"),
    Column("A a call", spare=2),
    Column("B a call", spare=2),
    Column("verdict", is_text=True),
)
_WHY = Column("why", is_text=True, shows_in="not text")


def table_of_differences(title: str, found: Sequence[Difference]) -> Table:
    columns = [Column(title, is_text=True) for title in ("", "A", "B")]
    return Table(
        "differences", title, columns, [list(map(str, each)) for each in found], has_title_in_text=True
    )


class ComparisonView:
    def __init__(self, comparison: Comparison, counts: CountComparison | None) -> None:
        """Create the view. ``counts``, if given, explains why a row has changed."""
        self._comparison, self._counts = comparison, counts
        self._nodes: dict[Change, Node] = {}

    def section(self, top: int) -> Section:
        whole = self._comparison.whole
        columns = _COLUMNS if self._counts is None else (*_COLUMNS, _WHY)
        left_out = "Rows with smaller changes left out: {count:,}."
        tree = Tree("changes", "What changed", columns, [self._node(whole)], left_out=left_out, levels_kept=2)
        ranked = sorted(
            (each for each in self._nodes if each is not whole), key=lambda each: -abs(each.own_rise)
        )
        blocks: list[Block] = [
            tree,
            Notes(list(self._method())),
            self._largest_changes(ranked, top),
            self._reasons([whole, *ranked], top),
            Notes(list(self._notes())),
        ]
        if found := differences(self._comparison.before, self._comparison.after):
            blocks.append(table_of_differences("The runs differ", found))
        summary = []
        before, after = self._comparison.before.timeline, self._comparison.after.timeline
        if before and after:
            summary.append(Statement(timeline_view.of_change(before[0], after[0])))
            blocks.insert(0, timeline_view.table_of_splits("The GPU's step", {"A": before[0], "B": after[0]}))
        failures = refusals_of_times(self._comparison.before, self._comparison.after)
        return Section(blocks, headline=" ".join([*failures, self._headline()]), summary=summary)

    def _node(self, change: Change, *, is_a_member: bool = False) -> Node:
        cells = _cells(change)
        if self._counts is not None:
            cells.append(Cell(self._why(change)))
        inside = [self._node(member, is_a_member=True) for member in change.standing_out]
        if not is_a_member:
            inside += [self._node(inner) for inner in change.inside]
        aliases = {name for each in (change, *change.members) for name in self._comparison.spellings(each)}
        self._nodes[change] = Node(
            change.name, change.path, cells, abs(change.rise), inside, aliases=sorted(aliases - {change.path})
        )
        return self._nodes[change]

    def _why(self, change: Change) -> str:
        return "" if self._counts is None or change.is_fused else self._counts.reason(change.rows)

    def _headline(self) -> str:
        whole, unit = self._comparison.whole, shortened(self._comparison.unit.name, 72)
        before, after = (in_words((each or Estimate()).shown) for each in (whole.before, whole.after))
        verdict = (
            f"B is {whole.verdict}." if whole.ratio is None else f"B/A is {whole.ratio:.3f}: {whole.verdict}."
        )
        return f"The time in {unit} is {before} in A, and {after} in B. {verdict}"

    def _largest_changes(self, ranked: Sequence[Change], top: int) -> Ranking:
        changed = [
            each for each in ranked if each.verdict not in ("within noise", "partly fused") and each.own_rise
        ]
        entries = []
        for change in changed[:top]:
            sign = "+" if change.own_rise > 0 else "-"
            entries.append(
                Entry([f"{sign} {in_words(abs(change.own_rise))}"], change.path, self._nodes[change])
            )
        return Ranking("largest", "Largest changes in a range's own time", entries)

    def _reasons(self, ranked: Sequence[Change], top: int) -> Ranking:
        """List how the work changed, for the whole step and for the rows whose time changed the most."""
        entries = [
            Entry([], each.path, self._nodes[each], remark=why) for each in ranked if (why := self._why(each))
        ]
        return Ranking("reasons", "How the work has changed", entries[: top + 1])

    def _method(self) -> Iterator[str]:
        unit, like_steps = self._comparison.unit, self._comparison.like_steps
        counts = f"{unit.count_before:,} and {unit.count_after:,}"
        yield f"A and B are the mean time in {shortened(unit.name, 72)}, of {counts}."
        if like_steps.inputs_vary and self._comparison.whole.paired:
            pairs = len(like_steps.pairs)
            yield f"The inputs vary, so the step and its top rows are of {pairs:,} pairs of like steps."

    def _notes(self) -> Iterator[str | Note]:
        yield Note(
            "partly fused",
            "A partly fused row has no verdict: in one run, some of its work is in a mixed row. Compare the"
            " row around both.",
        )
        before, after = self._comparison.before, self._comparison.after
        unit = self._comparison.unit
        for side, compilations, steps in (
            ("A", before.compilations, unit.count_before),
            ("B", after.compilations, unit.count_after),
        ):
            for line in notes.of_compiling(compilations):
                if compilations and compilations.later_count and not goes_on(compilations, steps):
                    yield f"{side}: {line} They have ended, so the verdict leaves them out."
                else:
                    yield f"{side}: {line}"
        if len({row.clock for row in (*before.rows, *after.rows) if row.count}) > 1:
            yield "The rows are by different clocks."


def _cells(change: Change) -> list[Cell]:
    before = None if change.before is None else change.before.shown
    after = None if change.after is None else change.after.shown

    def for_a_call(time: float | None, calls: float) -> Cell:
        return time_cell(time / calls if time is not None and calls else None)

    return [
        time_cell(before),
        time_cell(after),
        Cell(f"{after / before:.3f}", after / before) if before and after is not None else Cell("-"),
        for_a_call(before, change.calls_before),
        for_a_call(after, change.calls_after),
        Cell("" if change.is_remainder else change.verdict),
    ]
