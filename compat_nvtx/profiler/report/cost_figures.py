"""Compute the FLOPs, bandwidth and memory figures that a report shows for each group of rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...util.tables import shortened, si, some_of
from ..record.costs import BYTES, Costs, Kernel, Memory
from ..record.merging import merge_rows
from ..record.rows import unmeasured
from .document import Note
from .folding import Folding, Group
from .limits import Limits, time_of
from .timeline_view import kernel_name


class Amount(NamedTuple):
    """This is a range's FLOPs or bytes, per call and per second."""

    for_a_call: float
    a_second: float | None
    is_whole: bool
    """This is False for a lower bound."""
    is_estimate: bool


class Figures(NamedTuple):
    flops: Amount
    bytes_moved: Amount
    bound: str | None
    share_of_limit: float | None
    peak_bytes: int | None
    kept_bytes: int | None


class Holder(NamedTuple):
    name: str
    size: int
    line: str | None = None
    group: Group | None = None
    caller: str | None = None


class CostFigures:
    def __init__(self, costs: Costs, folding: Folding) -> None:
        self.costs, self._folding, self._limits = costs, folding, Limits(costs)

    def of_group(self, group: Group) -> Figures | None:
        """Return the figures of the group's profiled rows, or None if it has none."""
        rows = [row for row in group.rows if row.measured and row.count]
        if not rows:
            return None
        row = group.merged if len(rows) == len(group.rows) else merge_rows(rows, ())
        assert row.measured is not None
        measured, load = row.measured, self._limits.load(group)
        time = time_of(group) if measured.is_estimate else row.steady_ms

        def amount(known: int, whole: int | None) -> Amount:
            a_second = known * row.count / time * 1e3 if time else None
            return Amount(known, a_second, is_whole=whole is not None, is_estimate=measured.is_estimate)

        return Figures(
            flops=amount(measured.known_flops, row.flops),
            bytes_moved=amount(measured.known_bytes, row.bytes_moved),
            bound=load.bound(time) if time else None,
            share_of_limit=load.share_of_limit(time),
            peak_bytes=row.peak_bytes,
            kept_bytes=row.kept_bytes,
        )

    def holders(self, memory: Memory, top: int) -> list[Holder]:
        """Return what held the memory at its peak, largest ranges first. Numbered siblings count as one."""
        sizes_by_line = defaultdict[str, Counter[str | None]](Counter)
        groups, callers = {}, {held.line: held.caller for held in reversed(memory.holders)}
        for held in memory.holders:
            sizes_by_line[self._folding.name_at(held.path)][held.line] += held.size
            groups[self._folding.name_at(held.path)] = self._folding.group_of.get(held.path)
        holders = [
            Holder(name, sizes.total(), line, groups[name], callers[line])
            for name, sizes in sizes_by_line.items()
            for line, _ in sizes.most_common(1)
        ]
        holders.sort(key=lambda holder: -holder.size)
        older = [Holder(part.name, part.size) for part in memory.older]
        unnamed = memory.peak.size - sum(each.size for each in (*holders, *older))
        rest = [
            Holder("other ranges", sum(holder.size for holder in holders[top:])),
            *older,
            Holder("other older tensors" if older else "older tensors, such as the weights", unnamed),
        ]
        return holders[:top] + [holder for holder in rest if holder.size > 0]

    def missing_peaks(self) -> list[str]:
        on_the_device = (kernel for kernel in self._kernels() if kernel.device == self.costs.device)
        needed = {(each.kind_of_peak if each.flops else BYTES, each.device_index) for each in on_the_device}
        return sorted({kind for kind, device in needed if self.costs.peak_rate(kind, device) is None})

    def _kernels(self) -> list[Kernel]:
        return [
            kernel for group in self._folding.groups for row in group.rows for kernel in row.kernels or ()
        ]

    def notes(self) -> Iterator[str | Note]:
        groups, kernels = self._folding.groups, self._kernels()
        yield from _of_unknown("FLOPs", "FLOPs", [kernel for kernel in kernels if kernel.flops is None])
        yield from _of_unknown(
            "bytes", "bytes/s", [kernel for kernel in kernels if kernel.bytes_moved is None]
        )
        if any(
            each.is_compiled and each.name.startswith(("cpp_", "triton_")) and not each.ops
            for each in kernels
        ):
            yield "Code compiled with ranges off, or by torch before 2.6, does not say what it costs."
        rows = [row for group in groups for row in group.rows if row.count and row.kind != "garbage"]
        short_path = self._folding.short_path
        if samples := [row for row in rows if row.measured and row.measured.is_estimate]:
            spread = next((row for row in samples if row.measured and row.measured.flops_range), None)
            text = "~ marks the costs of one profiled call, as the calls may differ."
            if spread and spread.measured:
                low, high = map(si, spread.measured.flops_range)
                text += f" {shortened(short_path(spread.path))} had {low} to {high} FLOPs."
            yield Note("~", text)
            yield Note("FLOP/s", "The rates of such a row go by the times of that call's own kernels.")
        elif any(self._limits.load(group).is_impossible(group.merged.steady_ms) for group in groups):
            yield Note("FLOP/s", "Some FLOP/s are far above the peak FLOP/s, which may be wrong.")
        early = dict.fromkeys(row.path for row in rows if row.measured and not row.measured.is_steady)
        if names := [short_path(path) for path in early if path[:-1] not in early]:
            yield Note("warm-up", f"Profiled only in the warm-up: {some_of(names, 1)}.")
        if missed := [short_path(row.path) for row in unmeasured(rows)]:
            yield f"No costs, since none of their calls was profiled whole: {some_of(missed, 1)}."
        yield from self.costs.notes


def _of_unknown(what: str, column: str, kernels: Sequence[Kernel]) -> Iterator[Note]:
    if names := list(dict.fromkeys(kernel.name for kernel in kernels)):
        some = some_of([kernel_name(name, 32) for name in names], 2)
        yield Note(column, f"The {what} of {some} are not known, so their ranges show >= or ?.")
