"""Build the main view of one record: its summary, its tree of ranges, and where to look first."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from ...kinds import OUTSIDE, RangePath
from ...util.tables import Cell, milliseconds, shortened, time_cell
from ..record.rows import Origin, Record, whole_ms
from . import cost_view, notes, summary, timeline_view
from .advice import Advice
from .cost_view import CostView
from .document import (
    Block,
    Chart,
    Column,
    Document,
    Entry,
    Node,
    Note,
    Notes,
    Options,
    Ranking,
    Section,
    Statement,
    Tree,
)
from .folding import Folding, Group
from .kernels_view import kernel_entries
from .tallies import syncs_in_a_step
from .timeline_view import TimelineView

_MAX_DEVICES = 4
_HINT = "A total is of all calls, and a share is of the parent."
_HINT_ON_COSTS = " Costs and the bound are of one call, with all the ranges inside it."
_NEGLIGIBLE_MS, _NEGLIGIBLE_SHARE = 0.02, 0.001


def overview(record: Record, options: Options, owner: str = "") -> Section:
    view = _Overview(record, options)
    return Section(
        view.blocks(), owner=owner, scope=view.scope(), facts=_facts(record), summary=view.summary()
    )


def document_of(record: Record, options: Options, owner: str = "") -> Document:
    return Document([overview(record, options, owner)], title_of(record))


def title_of(record: Record) -> str:
    return (record.origin or Origin()).script or "compat_nvtx"


def _facts(record: Record) -> list[str]:
    origin, facts = record.origin or Origin(), []
    if origin.device:
        facts.append(origin.device)
    if origin.torch:
        facts.append(f"torch {origin.torch}")
    return facts


class _Overview:
    """This builds the parts of ``overview``, and links each ranking and chart to the rows of the tree."""

    def __init__(self, record: Record, options: Options, folded: Folding | None = None) -> None:
        """Build the rows. An unfolded view gets ``folded``, so that the folded paths find its rows too."""
        self._record, self._options = record, options
        self._folding = Folding(record.rows, is_folded=options.is_folded)
        self._spellings = (folded or self._folding).spellings
        self._whole_ms = whole_ms(row for row in record.rows if not row.is_in_other_rows)
        self._clocks = {row.clock for row in record.rows if row.count} or {"cpu"}
        self._costs = None if record.costs is None else CostView(record.costs, self._folding)
        self._advice = Advice(record, self._folding)
        self._nodes: dict[Group, Node] = {}
        self._timeline = None
        if record.timeline:
            self._timeline = TimelineView(record.timeline[0], self._folding.name_at, self._node_at)
        self.top_nodes = [self._node(group) for group in self._folding.top]

    def _one_clock(self) -> str | None:
        if self._clocks == {"cuda"} and self._record.is_a_trace:
            return "sums of kernels"
        return notes.CLOCKS.get(next(iter(self._clocks))) if len(self._clocks) == 1 else None

    def scope(self) -> list[str]:
        scope = []
        if self._record.steps:
            scope.append(f"steps {self._record.steps}")
        elif self._record.step_count > 1:
            scope.append(f"{self._record.step_count:,} steps")
        return [*scope, f"clock: {self._one_clock() or 'by row'}"]

    def summary(self) -> list[Statement]:
        record, name_at = self._record, self._folding.name_at
        statements = list(summary.of_ending(record, name_at))
        if record.costs and record.costs.memory:
            statements += summary.of_leak(record.costs, record.costs.memory, name_at)
        has_crashed = record.ending is not None and record.ending.cause == "exception"
        if self._timeline is not None:
            statements += self._of_timelines(self._timeline)
        elif self._options.top and self._has_steady_times() and not has_crashed:
            statements += summary.of_advice(self._advice)
        statements += [*summary.of_wall_time(record), *summary.of_step(record)]
        if record.costs and record.costs.memory:
            statements += summary.of_memory(record.costs, record.costs.memory, name_at)
        return [*statements, *summary.of_compiler(record)]

    def _of_timelines(self, first: TimelineView) -> Iterator[Statement]:
        timelines, has_steps = self._record.timeline, bool(self._record.step_count)
        for each in timelines[:_MAX_DEVICES]:
            yield timeline_view.of_split(each, has_steps=has_steps, is_named=len(timelines) > 1)
        yield from first.advice()
        if late := timeline_view.straggler({each.device: each for each in timelines}):
            yield late.statement()

    def _node_at(self, path: RangePath) -> Node | None:
        group = self._folding.group_of.get(path or (OUTSIDE.name,))
        return self._nodes[group] if group else None

    def _has_steady_times(self) -> bool:
        """Return whether the job got past its warm-up. One that died in step 0 gives no basis for advice."""
        if (ending := self._record.ending) is None:
            return True
        # A layer that is used twice has a steady call even in the first step.
        ranges = [row for row in self._record.rows if row.kind == "range"]
        repeated = [row.total_ms for row in ranges if row.steady_count]
        if ending.step == 0 or not repeated:
            return False
        return self._record.step_count > 1 or 2 * sum(repeated) >= max(row.total_ms for row in ranges)

    def _compiler_events(self) -> Ranking:
        events, entries = self._record.compiler_events, []
        is_whole = self._options.has_details or not self._options.is_folded
        for event in events[: None if is_whole else 2 * self._options.top]:
            seconds = milliseconds(event.seconds * 1e3) if event.kind == "compilation" else ""
            kind: str = "recompilation" if event.kind == "compilation" and event.cause else event.kind
            if event.kind == "compilation" and event.count > 1:
                kind = f"{event.count:,} {kind}s"
            entries.append(
                Entry([f"step {event.step:,}", seconds], kind, remark=event.cause, sources=[event.source])
            )
        hint = f"the first {len(entries):,} of {len(events):,}" if len(entries) < len(events) else ""
        return Ranking("compiler", "What the compiler did", entries, hint)

    def blocks(self) -> list[Block]:
        top, costs = self._options.top, self._record.costs
        rankings = self._timeline.rankings(top) if self._timeline else [self._largest_parts(), self._syncs()]
        if self._costs and costs and costs.memory and top:
            rankings.append(self._costs.peak(costs.memory, self._nodes, top))
        rankings.append(self._compiler_events())
        main = self._most_useful([each for each in rankings if each.entries])
        blocks: list[Block] = [self._tree(), Notes(self._notes())]
        blocks += [dataclasses.replace(each, is_a_detail=each is not main) for each in rankings]
        if self._options.has_details:
            if self._timeline is not None:
                blocks.append(self._timeline.chart())
            time = "time" if self._timeline is None else "kernels' time"
            blocks.append(Chart("step", f"Where the {time} goes", {}))
            if self._costs:
                blocks += self._costs.charts(self._nodes)
        return blocks

    def _most_useful(self, rankings: Sequence[Ranking]) -> Ranking | None:
        """Return the one ranking that trimmed text shows: the most relevant to what to fix first."""
        record, wanted = self._record, None
        memory = record.costs.memory if record.costs else None
        if (record.ending and record.ending.is_out_of_memory) or (memory and memory.growth):
            wanted = "peak"
        elif self._advice.parts and self._advice.parts[0].group is None:
            wanted = "compiler"
        return next((each for each in rankings if each.id == wanted), next(iter(rankings), None))

    def _tree(self) -> Tree:
        unfolded: Sequence[Node] = ()
        if self._options.has_details and len(self._folding.groups) < len(self._record.rows):
            options = dataclasses.replace(self._options, is_folded=False)
            unfolded = _Overview(self._record, options, self._folding).top_nodes
        return Tree(
            "ranges",
            "All ranges",
            self._columns(),
            self.top_nodes,
            _HINT + (_HINT_ON_COSTS if self._costs else ""),
            unfolded=unfolded,
        )

    def _columns(self) -> list[Column]:
        has_costs = self._costs is not None
        columns = [Column("calls"), Column("total")]
        if self._clocks != {"cpu"}:
            columns.append(Column("host time", spare=4 if has_costs else 0))
        columns += [
            Column("self", spare=5 if has_costs else 0),
            Column("mean", spare=0 if has_costs else 1),
            Column("median", spare=10, shows_in="full views"),
            Column("p95", spare=11, shows_in="full views" if has_costs else "all"),
            Column("warm-up", spare=8, shows_in="full views"),
            Column("warm-up calls", spare=9, shows_in="full views"),
            Column("share"),
        ]
        if has_costs:
            columns += cost_view.COLUMNS
        if self._one_clock() is None:
            columns.append(Column("clock", is_text=True))
        return columns

    def _cells(self, group: Group) -> list[Cell]:
        row, is_one_row = group.merged, len(group.rows) == 1

        def time(value: float | None) -> Cell:
            return time_cell(value if row.count else None)

        calls = f"~{row.count:,}" if row.estimated_count else f"{row.count:,}"
        cells = [Cell(calls if row.count else "-", row.count), time(row.total_ms)]
        if self._clocks != {"cpu"}:
            cells.append(time(row.host_ms))
        share = self._share(group)
        cells += [
            time(row.self_ms),
            time(row.mean_ms),
            time(row.median_ms if is_one_row else None),
            time(row.p95_ms if is_one_row else None),
            time(row.first_ms if row.first_count else None),
            Cell(f"{row.first_count:,}", row.first_count),
            Cell("-" if share is None else f"{share:.1%}", share),
        ]
        if self._costs:
            cells += self._costs.cells(group)
        if self._one_clock() is None:
            cells.append(Cell(row.clock))
        return cells

    def _share(self, group: Group) -> float | None:
        if group.merged.share is None:
            return None
        whole = self._whole_ms if group.parent is None else group.parent.merged.steady_ms
        return min(group.merged.steady_ms / (whole or 1), 1)

    def _node(self, group: Group) -> Node:
        chain = [group]
        while self._options.is_folded and (wrapped := chain[-1].only_wraps()):
            chain.append(wrapped)
        row, innermost = group.merged, chain[-1]
        inside = [self._node(inner) for inner in innermost.inside]
        is_small = (
            row.mean_ms or math.inf
        ) < _NEGLIGIBLE_MS and row.steady_ms < _NEGLIGIBLE_SHARE * self._whole_ms
        node = Node(
            name="/".join(each.title for each in chain),
            path=innermost.path,
            cells=self._cells(group),
            size=math.inf if row.unsplit_count and not row.count else group.part_ms,
            inside=inside,
            is_negligible=is_small and not row.unsplit_count and all(inner.is_negligible for inner in inside),
            marks=self._marks(group),
            bar=None if self._costs else self._share(group),
        )
        if self._options.has_details:
            paths = [row.path for each in chain for row in each.rows]
            node.aliases = sorted({name for path in paths for name in self._spellings(path)} - {node.path})
        if self._options.has_details and self._record.costs:
            node.kernels = kernel_entries(innermost.merged.kernels or (), self._record.costs)
        self._nodes.update(dict.fromkeys(chain, node))
        return node

    def _marks(self, group: Group) -> list[str]:
        marks = []
        if group.merged.unsplit_count:
            marks.append(f"+{group.merged.unsplit_count:,} replayed")
        if group.merged.overlapped_ms:
            at_the_top = "other thread" if group.merged.clock == "cpu" else "other stream or thread"
            marks.append("other stream" if group.parent else at_the_top)
        if sibling := self._slow_sibling(group):
            marks.append(f"{shortened(sibling, 16)} is far slower than the others")
        return marks

    def _slow_sibling(self, group: Group) -> str | None:
        return group.slow_sibling() if group.merged.steady_ms > 0.01 * self._whole_ms else None

    def _notes(self) -> list[str | Note]:
        lines: list[str | Note] = []
        if not (self._record.rows or self._record.has_package):
            lines.append("No range was timed.")
        lines += notes.of_record(self._record)
        if self._costs:
            lines += self._costs.notes()
        if self._options.has_details and not self._record.is_a_trace:
            lines += self._how_to_learn_more()
        return lines

    def _how_to_learn_more(self) -> Iterator[str]:
        if not self._record.rows:
            yield "`compat-nvtx run --auto` times a model's modules, with no ranges in its code."
        elif not self._has_steady_times():
            yield "The job ended before it had warmed up, so these times are of cold calls."
        elif self._costs is None:
            yield "`compat-nvtx run --costs` adds each range's kernels, FLOPs and memory."

    def _syncs(self) -> Ranking:
        entries = [
            Entry(
                [f"{sync.times:,.4g} a step"],
                self._folding.name_at(sync.path),
                self._node_at(sync.path),
                sync.op,
                sync.sources,
            )
            for sync in syncs_in_a_step(self._record)[: self._options.top]
        ]
        return Ranking("syncs", "Syncs", entries, "in which the host waits for the GPU")

    def _largest_parts(self) -> Ranking:
        advice, entries = self._advice, []
        for part in (
            advice.parts[: self._options.top] if len(advice.parts) > 1 and self._has_steady_times() else ()
        ):
            figures = [f"{part.ms / advice.whole_ms:.1%}", milliseconds(part.ms)]
            node = self._nodes[part.group] if part.group else None
            entries.append(Entry(figures, part.name, node, remark=part.remark, sources=part.sources))
        return Ranking(
            "parts", f"Largest parts of {advice.whole}", entries, "each without the ranges inside it"
        )
