"""What a record's costs say about the lines of its table. The text and the page both show this."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...listeners.open_ranges.calls import RangePath
from ...tables import shortened
from ..auto.outside import GARBAGE
from ..cost_records import BYTES, Costs, Source, dtype_of
from ..folding import Line, Way, name_of, short_path
from .limits import Gain, Limits


class Amount(NamedTuple):
    for_a_call: float
    a_second: float | None
    is_whole: bool
    """False for a lower bound."""


class Figures(NamedTuple):
    flops: Amount
    bytes_moved: Amount
    bound: str | None
    share_of_limit: float | None
    peak_bytes: int | None
    kept_bytes: float | None


class Holder(NamedTuple):
    name: str
    size: int
    line: str | None


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(shortened(name, 64) for name in names[:most]) + f" and {len(names) - most:,} more" * (
        len(names) > most
    )


class Answer:
    def __init__(self, costs: Costs, ways: Sequence[Way]) -> None:
        self.costs, self._ways, self._limits = costs, ways, Limits(costs)
        self._sources = {each.line: each for each in costs.sources}
        self._names = {row.path: name for way in ways for name in [name_of(way)] for _, row in way[-1].rows}

    def source(self, line: str) -> Source:
        return self._sources.get(line) or Source(line, "")

    def name_at(self, path: RangePath) -> str:
        return self._names.get(path) or "/".join(path) or "(outside ranges)"

    def figures(self, line: Line) -> Figures | None:
        rows = [(row, row.measured) for _, row in line.rows if row.measured and row.count]
        if not rows:
            return None
        calls, time = sum(row.count for row, _ in rows), sum(row.steady_ms or 0 for row, _ in rows)

        def amount(whole: str, known: str) -> Amount:
            total = sum(getattr(measured, known) * row.count for row, measured in rows)
            is_whole = all(getattr(row, whole) is not None for row, _ in rows)
            return Amount(total / calls, total / time * 1e3 if time else None, is_whole)

        load, has_memory = self._limits.load(line), all(row.peak_bytes is not None for row, _ in rows)
        return Figures(
            amount("flops", "known_flops"),
            amount("bytes_moved", "known_bytes"),
            load.bound(time) if time else None,
            load.share(time),
            max(row.peak_bytes or 0 for row, _ in rows) if has_memory else None,
            sum((row.kept_bytes or 0) * row.count for row, _ in rows) / calls if has_memory else None,
        )

    def gains(self, top: int) -> list[tuple[Way, Gain]]:
        found = ((way, self._limits.gain(way[-1])) for way in self._ways)
        known = [(way, gain) for way, gain in found if gain and gain.milliseconds]
        return sorted(known, key=lambda each: -each[1].milliseconds)[:top]

    def holders(self, top: int) -> list[Holder]:
        """What made up the peak of memory, largest first. Numbered siblings are one."""
        lines = defaultdict[str, Counter[str | None]](Counter)
        for held in self.costs.memory.holders if self.costs.memory else ():
            lines[self.name_at(held.path)][held.line] += held.size
        found = (Holder(name, sizes.total(), sizes.most_common(1)[0][0]) for name, sizes in lines.items())
        holders = sorted(found, key=lambda each: -each.size)
        older = (self.costs.memory.peak.size if self.costs.memory else 0) - sum(each.size for each in holders)
        others = Holder("other ranges", sum(each.size for each in holders[top:]), None)
        rest = others, Holder("older tensors, such as the weights", older, None)
        return [*holders[:top], *(each for each in rest if each.size > 0)]

    def missing_peaks(self) -> list[str]:
        kernels = (each for way in self._ways for _, row in way[-1].rows for each in row.kernels or ())
        needed = {
            dtype_of(each.dtypes) if each.flops else BYTES
            for each in kernels
            if each.device == self.costs.device
        }
        return sorted(needed - {each.kind for each in self.costs.peaks})

    def notes(self) -> Iterator[str]:
        rows = [row for way in self._ways for _, row in way[-1].rows if row.count and row.path != (GARBAGE,)]
        kernels = [kernel for row in rows for kernel in row.kernels or ()]
        for what, field in (("FLOPs", "flops"), ("bytes", "bytes_moved")):
            if names := list(dict.fromkeys(each.name for each in kernels if getattr(each, field) is None)):
                yield f">= marks a lower bound: the {what} of {_some(names, 4)} are not known."
        if any(each.name.startswith(("cpp_", "triton_")) and not each.ops for each in kernels):
            yield "Code compiled with ranges off, or by torch before 2.6, does not say what it costs."
        if any(self._limits.load(way[-1]).is_impossible(way[-1].total("steady_ms")) for way in self._ways):
            yield "Some FLOP/s are far above the peak: the measured call was large, or the peak is wrong."
        if early := [short_path(row.path) for row in rows if row.measured and not row.measured.is_steady]:
            yield f"Measured only in a first call, or in one in which torch compiled: {_some(early, 1)}."
        if missed := [short_path(row.path) for row in rows if row.measured is None]:
            yield f"No costs, since no call lay wholly inside a measurement: {_some(missed, 1)}."
        yield from self.costs.notes
