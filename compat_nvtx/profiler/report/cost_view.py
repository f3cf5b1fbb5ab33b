"""Build the columns, notes, rankings and charts that costs add to a record's overview."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ...util.tables import Cell, in_bytes, si
from ..record.costs import BYTES, Costs, Memory
from .cost_figures import Amount, CostFigures
from .document import Chart, Column, Entry, Node, Note, Ranking
from .folding import Folding, Group

COLUMNS = (
    Column("FLOPs"),
    Column("bytes", spare=3, shows_in="full views"),
    Column("FLOP/s", spare=1, shows_in="full views"),
    Column("bytes/s", spare=1, shows_in="full views"),
    Column("bound", is_text=True),
    Column("of limit", shows_in="full views"),
    Column("peak memory"),
    Column("kept memory", spare=2, shows_in="full views"),
)
_MAX_POINTS = 200


def _cell(amount: Amount, value: float | None) -> Cell:
    if value is None:
        return Cell("-")
    if amount.is_whole:
        return Cell(f"~{si(value)}" if amount.is_estimate and value else si(value), value)
    return Cell(f">={si(value)}" if value else "?", value)


class CostView:
    def __init__(self, costs: Costs, folding: Folding) -> None:
        self._costs, self._folding, self._figures = costs, folding, CostFigures(costs, folding)
        self._has_a_host_bound_row = False

    def cells(self, group: Group) -> list[Cell]:
        if (figures := self._figures.of_group(group)) is None:
            return [Cell("-") for _ in COLUMNS]
        self._has_a_host_bound_row |= figures.bound == "host"
        flops, moved, share = figures.flops, figures.bytes_moved, figures.share_of_limit
        return [
            _cell(flops, flops.for_a_call),
            _cell(moved, moved.for_a_call),
            _cell(flops, flops.a_second),
            _cell(moved, moved.a_second),
            Cell(figures.bound or ("-" if flops.a_second is None else "?")),
            Cell("-" if share is None else f"{share:.0%}", share),
            Cell(in_bytes(figures.peak_bytes), figures.peak_bytes),
            Cell(in_bytes(figures.kept_bytes), figures.kept_bytes),
        ]

    def notes(self) -> Iterator[str | Note]:
        if self._has_a_host_bound_row:
            yield Note(
                "  host  ",
                "Where bound says host, the time goes to Python, launches or I/O.",
            )
        yield Note(
            "peak memory",
            "FLOPs are of one call. Peak memory is the most that one adds, after the warm-up if measured.",
        )
        yield from self._figures.notes()
        by_source = defaultdict(list)
        for peak in self._costs.peaks:
            amount, _, prefix = si(peak.per_second).partition(" ")
            unit = "B/s" if peak.kind == BYTES else f"FLOP/s in {peak.kind}"
            by_source[peak.source].append(f"{amount} {prefix}{unit}")
        for source, amounts in by_source.items():
            yield Note("of limit", f"Peak FLOP/s and bandwidth, {source}: {', '.join(amounts)}.")
        if self._costs.memory is not None:
            for device in self._costs.memory.other_devices:
                yield f"Peak memory on {device.name}: {in_bytes(device.size)}."
        if missing := self._figures.missing_peaks():
            yield f"No peak is known for {', '.join(missing)}; give each as in `--peak {missing[0]}=2e12`."

    def peak(self, memory: Memory, nodes: Mapping[Group, Node], top: int) -> Ranking:
        where = f"on {memory.device or self._costs.device}, in {self._folding.name_at(memory.peak.path)}"
        size = f">={in_bytes(memory.peak.size)}" if memory.is_lower_bound else in_bytes(memory.peak.size)
        group = self._folding.group_of.get(memory.peak.path)
        sources = self._costs.sources_at([memory.peak.caller, memory.peak.line])
        lead = Entry([size], where, None if group is None else nodes[group], sources=sources)
        entries = [
            Entry(
                figures=[in_bytes(holder.size)],
                name=holder.name,
                node=None if holder.group is None else nodes[holder.group],
                sources=self._costs.sources_at([holder.caller, holder.line]),
            )
            for holder in self._figures.holders(memory, top)
        ]
        return Ranking("peak", "Peak memory", entries, "At that moment, these held it", lead=lead)

    def charts(self, nodes: Mapping[Group, Node]) -> Iterator[Chart]:
        yield self._roofline(nodes)
        if (memory := self._costs.memory) is None:
            return
        name_at = self._folding.name_at
        peak = {
            "size": memory.peak.size,
            "step": memory.step,
            "name": name_at(memory.peak.path),
            "isLowerBound": memory.is_lower_bound,
        }
        # A level can be counted below zero, where tensors older than the counting were freed.
        if memory.levels:
            levels = [
                [max(held.size, 0), name_at(held.path[:1]), name_at(held.path)] for held in memory.levels
            ]
            data = {"levels": levels, "milliseconds": memory.span_ms, "peak": peak}
            yield Chart("memory", "Memory over a step", data, "All tensors, the older ones too.")
        if len(memory.over_the_run) > 1:
            run = [[each.step, max(each.at_start, 0), max(each.highest, 0)] for each in memory.over_the_run]
            hint = "The darker part is held at the start of a step, and the lighter is the most within it."
            yield Chart("run", "Memory over the run", {"levels": run, "peak": peak}, hint)

    def _roofline(self, nodes: Mapping[Group, Node]) -> Chart:
        """Return the roofline chart of the ranges with FLOPs of their own. Parents would repeat them."""
        points = []
        for group in sorted(self._folding.groups, key=lambda group: -group.merged.steady_ms):
            multiplies = any(kernel.flops for row in group.rows for kernel in row.kernels or ())
            figures = self._figures.of_group(group)
            if multiplies and figures and figures.flops.a_second and figures.bytes_moved.a_second:
                points.append(
                    {
                        "name": group.path,
                        "place": nodes[group],
                        "time": group.merged.steady_ms,
                        "flops": figures.flops.a_second,
                        "bytes": figures.bytes_moved.a_second,
                        "bound": figures.bound,
                        "lacksFlops": not figures.flops.is_whole,
                        "lacksBytes": not figures.bytes_moved.is_whole,
                    }
                )
        peaks = {peak.kind: peak.per_second for peak in self._costs.peaks if peak.per_second > 0}
        hint = (
            "Each range with matmuls of its own, with all the ranges inside it. A larger dot takes more time."
        )
        return Chart("roofline", "Roofline", {"points": points[:_MAX_POINTS], "peaks": peaks}, hint)
