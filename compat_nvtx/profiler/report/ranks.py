"""Compare the records of a distributed job's ranks, and find the rank that the others wait for."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...kinds import RangePath
from ...util.tables import Cell, in_words, milliseconds, shortened, some_of, time_cell
from ..record.merging import regroup
from ..record.rows import Record, Row, in_tree_order
from . import notes, summary, text, timeline_view
from .document import Column, Document, Entry, Node, Notes, Options, Ranking, Section, Statement, Tree
from .folding import Folding, Group
from .overview import overview

_COLUMNS = (
    Column("ranks"),
    Column("min"),
    Column("median"),
    Column("max"),
    Column("longest in", is_text=True),
)
_WORTH_LISTING = 0.05
_MAX_ENDINGS, _MAX_NOTES, _MAX_IN_FULL, _MAX_RANKS = 4, 8, 8, 1 << 16


@dataclasses.dataclass(frozen=True)
class RankRow:
    """This summarises one range's steady time across the ranks that ran it."""

    path: RangePath
    ranks: int
    min_ms: float = 0.0
    median_ms: float = 0.0
    max_ms: float = 0.0
    slowest_rank: int = 0
    """This rank does the most work here, without waits. For a wait, it is the awaited rank, if known."""
    lead_ms: float = 0.0
    lead_rank: int = 0
    """``lead_rank`` has the most self time here, which is ``lead_ms`` above the median of the others."""
    is_a_wait: bool = False
    longest_rank: int = 0
    """This is the rank whose time is ``max_ms``."""


class RankReport:
    """This compares the ranks of a distributed job, range by range, and prints as a table.

    ``timing.gather`` returns one, and ``run`` and ``report`` use one for a job with several ranks. ``rows``
    holds a ``RankRow`` for each range.
    """

    def __init__(self, records: Mapping[int, Record]) -> None:
        self._records = dict(sorted(records.items()))
        self._rows = _over_the_same_steps(self._records)
        self.world_size = len(records)
        self._slowest = _slowest_rank(self._records, self._rows)
        self.rows = _rank_rows(self._rows, self._slowest)

    def __repr__(self) -> str:
        return text.render(Document(self.sections(Options())))

    def sections(self, options: Options) -> list[Section]:
        """Return a table across the ranks, followed by the overview of the slowest rank if it has costs.

        The first rank is shown if none is the slowest. The HTML page also gets further ranks' overviews.
        """
        if all(record.timeline for record in self._records.values()):
            return self._of_timelines(options)
        blamed = self._slowest
        slowest = min(self._records) if blamed is None else blamed
        sections = [self._spread(options)]
        if self._records[slowest].has_costs() or options.has_details:
            section = overview(
                self._records[slowest],
                options,
                f"rank {slowest}" + ("" if blamed is None else ", the slowest"),
            )
            sections.append(
                dataclasses.replace(
                    section, is_a_detail=not self._records[slowest].has_costs(), is_a_choice=True
                )
            )
        if options.has_details:
            for rank in [rank for rank in self._records if rank != slowest][: _MAX_IN_FULL - 1]:
                section = overview(self._records[rank], options, f"rank {rank}")
                sections.append(dataclasses.replace(section, is_a_detail=True, is_a_choice=True))
        return sections

    def _of_timelines(self, options: Options) -> list[Section]:
        """Return a table of each rank's GPU time, then the overview of the straggler or the first rank."""
        ranks = {f"Rank {rank}": rank for rank in self._records}
        timelines = {name: self._records[rank].timeline[0] for name, rank in ranks.items()}
        late, statements = timeline_view.straggler(timelines), of_missing_ranks(self._records)
        first = min(self._records) if late is None else ranks[late.name]
        if late is None:
            statements.append(Statement("No rank stands out as the one that the others wait for."))
        else:
            view = timeline_view.TimelineView(
                timelines[late.name], Folding(self._records[first].rows).name_at, lambda _: None
            )
            statements += [late.statement(), *view.of_idle_time(f"The GPU of rank {first} idles")]
        table = timeline_view.table_of_splits("Each rank's step", timelines)
        sections = [Section([table], scope=[f"{self.world_size} ranks"], summary=statements)]
        others = (
            [rank for rank in self._records if rank != first][: _MAX_IN_FULL - 1]
            if options.has_details
            else []
        )
        for rank in [first, *others]:
            section = overview(self._records[rank], options, f"rank {rank}")
            sections.append(
                dataclasses.replace(section, is_a_detail=late is not None or rank != first, is_a_choice=True)
            )
        return sections

    def _spread(self, options: Options) -> Section:
        """Return the section with each range's minimum, median and maximum time across the ranks."""
        records = self._records.values()
        every = {row.path: row for record in records for row in record.rows}
        # All ranks are folded alike, also where they have different layers, as in a pipeline.
        folding = Folding([every[path] for path in in_tree_order(every)], is_folded=options.is_folded)
        nodes = self._nodes(folding)
        tree = Tree(
            "ranks",
            f"The spread over {self.world_size} ranks",
            _COLUMNS,
            [nodes[group] for group in folding.top],
            hint="Steady totals. A bar runs from the quickest rank to the slowest, and marks the median.",
        )
        greatest_lead = max((row.lead_ms for row in self.rows), default=0)
        leads = [
            Entry(
                [milliseconds(row.lead_ms), f"rank {row.lead_rank}"],
                folding.short_path(row.path),
                nodes[folding.group_of[row.path]],
            )
            for row in sorted(self.rows, key=lambda row: -row.lead_ms)[: options.top]
            if row.lead_ms > _WORTH_LISTING * greatest_lead
        ]
        ranking = Ranking(
            "leads", "Where one rank takes longer than the others", leads, "at work, or in a wait with no row"
        )
        clocks = sorted({row.clock for record in records for row in record.rows if row.count})
        clock = " and ".join(notes.CLOCKS.get(each, each) for each in clocks) or "none"
        scope = [f"steady totals over {self.world_size} ranks", f"clock: {clock}"]
        return Section([tree, Notes(self._notes()), ranking], scope=scope, summary=self._summary(folding))

    def _summary(self, folding: Folding) -> list[Statement]:
        """Return the opening sentences, which say how the ranks ended and which is the slowest.

        Ranks that failed by themselves come first, since a launcher then stops the others.
        """
        endings = {rank: record.ending for rank, record in self._records.items() if record.ending is not None}
        statements = of_missing_ranks(self._records)
        for rank in sorted(endings, key=lambda rank: not endings[rank].name)[:_MAX_ENDINGS]:
            statements += summary.of_ending(self._records[rank], folding.short_path, f"Rank {rank}")
        if not endings:  # each record has the exit status of the whole job
            statements += summary.of_ending(next(iter(self._records.values())), folding.short_path)
        if (slowest := self._slowest) is not None:
            lead = max(
                (row for row in self.rows if row.lead_rank == slowest),
                key=lambda row: row.lead_ms,
                default=None,
            )
            text = f"Rank {slowest} is the slowest"
            hot = None
            if lead is not None:
                where = shortened(folding.short_path(lead.path), 64)
                text += f": it takes {in_words(lead.lead_ms)} longer than the others in {where}"
                if (steps := min(record.step_count for record in self._records.values())) > 1:
                    text += f", over {steps:,} steps"
                outside = folding.group_of[lead.path].merged.kind == "outside"
                hot = next(
                    (
                        each
                        for each in self._records[slowest].hot_lines
                        if each.path == (() if outside else lead.path)
                    ),
                    None,
                )
            statements.append(Statement(f"{text}.", hot.sources() if hot else ()))
        return statements

    def _nodes(self, folding: Folding) -> dict[Group, Node]:
        keys: dict[Group | None, RangePath] = {None: ()}  # two groups can have one name
        for number, group in enumerate(folding.groups):
            keys[group] = (*keys[group.parent], str(number))
        folded = {
            rank: regroup(rows, lambda path: keys[folding.group_of[path]])
            for rank, rows in self._rows.items()
        }
        rows = {row.path: row for row in _rank_rows(folded, self._slowest)}
        longest = max((row.max_ms for row in rows.values()), default=0) or 1
        nodes = {}
        for group in folding.groups:
            row = rows[keys[group]]
            nodes[group] = Node(group.title, group.path, _cells(row), row.max_ms)
            if row.ranks:
                nodes[group].spread = [time / longest for time in (row.min_ms, row.median_ms, row.max_ms)]
            if group.parent is not None:
                nodes[group.parent].inside.append(nodes[group])
        return nodes

    def _notes(self) -> list[str]:
        records = self._records.values()
        known = [record.compilations for record in records if record.compilations]
        most = max(known, key=lambda each: (each.later_count, each.total_ms), default=None)
        missing = dict.fromkeys(note for record in records for note in notes.of_what_is_missing(record))
        return [*notes.of_compiling(most), *list(missing)[:_MAX_NOTES]]


def _cells(row: RankRow) -> list[Cell]:
    if not row.ranks:
        return [Cell("-") for _ in _COLUMNS]
    slowest = f"rank {row.longest_rank}"
    if row.is_a_wait and row.longest_rank != row.slowest_rank:
        slowest += f" waits for rank {row.slowest_rank}"
    return [
        Cell(str(row.ranks), row.ranks),
        time_cell(row.min_ms),
        time_cell(row.median_ms),
        time_cell(row.max_ms),
        Cell(slowest, row.slowest_rank),
    ]


class _Times(NamedTuple):
    row: Row
    work: float
    """This is the row's steady time, minus what may be a wait for other ranks."""
    own_work: float
    wait: float
    """This is the time in its collectives, and at the end of a backward pass that has a range to itself."""


def _rank_rows(ranks: Mapping[int, Sequence[Row]], behind: int | None) -> tuple[RankRow, ...]:
    by_path: dict[RangePath, dict[int, _Times]] = {}
    for rank, rows in ranks.items():
        times = _times_of(rows)
        for row in rows:
            by_rank = by_path.setdefault(row.path, {})
            if row.count and not row.unsplit_count:
                by_rank[rank] = times[row.path]
    return tuple(_rank_row(path, by_path[path], len(ranks), behind) for path in in_tree_order(by_path))


def _over_the_same_steps(records: Mapping[int, Record]) -> dict[int, Sequence[Row]]:
    """Return each rank's rows, with the steady times of the steps that all ranks have done."""
    if len({record.steps_in_rows for record in records.values()}) == 1:
        return {rank: record.rows for rank, record in records.items()}
    fewest = min(record.steps_in_rows for record in records.values())
    common = set.intersection(
        *({step.number for step in each.step_log if step.is_steady} for each in records.values())
    )

    def shortened_run(record: Record) -> list[Row]:
        steps = [step for step in record.step_log if step.number in common]
        logged = {each.path for step in steps for each in step.ranges}
        factors = {RangePath(): fewest / record.steps_in_rows if fewest else 1}
        for row in record.rows:
            factors[row.path] = factors[row.path[:-1]]
            if row.path in logged and row.steady_ms:
                factors[row.path] = (
                    statistics.fmean(step.ms_in({row.path}) for step in steps) * fewest / row.steady_ms
                )
        return [dataclasses.replace(row, steady_ms=row.steady_ms * factors[row.path]) for row in record.rows]

    return {rank: shortened_run(record) for rank, record in records.items()}


def _slowest_rank(records: Mapping[int, Record], ranks: Mapping[int, Sequence[Row]]) -> int | None:
    """Return the rank with the most work, if each of the others is seen to wait or has shorter steps.

    A wait with no row looks like work. So a rank's time counts in full, in ranges or not, but for the waits
    that are seen. Where the steps were not timed, all ranks are taken to have run for as long as the longest.
    """
    tops = {
        rank: [times for path, times in _times_of(rows).items() if len(path) == 1]
        for rank, rows in ranks.items()
    }
    means = {rank: each.whole_step.mean_ms or 0 if each.whole_step else 0 for rank, each in records.items()}
    steps = min(record.steps_in_rows for record in records.values()) if all(means.values()) else 0
    longest = max(sum(each.row.steady_ms for each in times) for times in tops.values())
    busy = {
        rank: max((means[rank] * steps or longest) - sum(each.wait for each in times), 0)
        for rank, times in tops.items()
    }
    slowest = _standing_out({rank: sum(each.work for each in times) for rank, times in tops.items()})
    return slowest if slowest == _standing_out(busy) else None


def _standing_out(times: Mapping[int, float]) -> int | None:
    """Return the rank whose time is clearly longer than that of every other, if there is one."""
    first, *others = sorted(times, key=times.__getitem__, reverse=True)
    return first if others and times[first] > (1 + _WORTH_LISTING) * times[others[0]] else None


def missing_ranks(records: Mapping[int, Record]) -> list[int]:
    """Return the ranks that have no record, on the machines from which some rank has one."""
    expected = set[int]()
    for rank, record in records.items():
        if size := min(record.world_size or 0, _MAX_RANKS):
            expected.update(range(rank - rank % size, rank - rank % size + size))
    return sorted(expected - set(records))


def of_missing_ranks(records: Mapping[int, Record]) -> list[Statement]:
    if not (missing := list(map(str, missing_ranks(records)))):
        return []
    return [Statement(f"There is no record of rank {some_of(missing, 16)}.", is_bad=True)]


def _times_of(rows: Sequence[Row]) -> dict[RangePath, _Times]:
    """Split each row's time after the warm-up into work and waiting for other ranks.

    A child counts in its parent only with the fraction that ran on the parent's streams.
    """
    found: dict[RangePath, _Times] = {}
    inside = defaultdict[RangePath, list[_Times]](list)
    for row in reversed(rows):
        children = inside[row.path]
        own = max(row.steady_ms - sum(each.row.steady_ms * each.row.part_in_parent for each in children), 0.0)
        # DDP waits for its gradients at the end of backward(), after the last of the ranges inside.
        is_around_backward = row.phase != "backward" and any(
            each.row.phase == "backward" for each in children
        )
        has_other_work = any(each.row.phase == "forward" and each.work for each in children)
        wait = own if row.kind == "collective" or (is_around_backward and not has_other_work) else 0.0
        wait += sum(each.wait * each.row.part_in_parent for each in children)
        if row.kind == "collective" or is_around_backward:
            own = 0.0
        work_inside = sum(each.work * each.row.part_in_parent for each in children)
        found[row.path] = _Times(row, work=own + work_inside, own_work=own, wait=wait)
        inside[row.path[:-1]].append(found[row.path])
    return found


def _rank_row(path: RangePath, by_rank: dict[int, _Times], ranks: int, behind: int | None) -> RankRow:
    """Summarise one path across the ranks. ``behind`` is the job's slowest rank, if there is one."""
    if not by_rank:  # it is still open, or replayed, everywhere
        return RankRow(path, ranks=0)
    totals = {rank: times.row.steady_ms for rank, times in by_rank.items()}
    longest, slowest = max(totals, key=totals.__getitem__), max(by_rank, key=lambda rank: by_rank[rank].work)
    is_a_wait = any(times.row.kind == "collective" for times in by_rank.values())
    if is_a_wait:  # the last rank to arrive waits the least
        quickest = min(totals, key=totals.__getitem__)
        slowest = quickest if quickest == behind else longest
    elif (
        behind is not None
        and totals[longest] - by_rank[longest].work > (totals[longest] - min(totals.values())) / 2
    ):
        is_a_wait, slowest = longest != behind, behind
    leader = max(by_rank, key=lambda rank: by_rank[rank].own_work)
    others = [times.own_work for rank, times in by_rank.items() if rank != leader]
    others += [0.0] * (ranks - len(by_rank))
    return RankRow(
        path,
        ranks=len(by_rank),
        min_ms=min(totals.values()),
        median_ms=statistics.median(totals.values()),
        max_ms=max(totals.values()),
        slowest_rank=slowest,
        lead_ms=by_rank[leader].own_work - statistics.median(others) if others else 0.0,
        lead_rank=leader,
        is_a_wait=is_a_wait,
        longest_rank=longest,
    )
