"""Costs as text: the columns that they add to the table, what follows it, and the kernels of a range."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...tables import Cell, in_bytes, milliseconds, printable, shortened, si, table
from ..cost_records import BYTES, Costs, Kernel
from ..folding import Line, Way, name_of
from .answer import Amount, Answer

_COLUMNS = ("FLOPs", "bytes", "FLOP/s", "bytes/s", "bound", "of limit", "peak", "kept")
_WIDTH, _INDENT, _LINES_IN_A_LIST = 120, " " * 8, 3

_Entry = tuple[list[str], Sequence[str | None]]
"""The cells of a row, and the source lines that go under it."""


def _amount(amount: Amount, value: float | None) -> Cell:
    if value is None or amount.is_whole:
        return Cell("-" if value is None else si(value), value)
    return Cell(f">={si(value)}" if value else "?", value)


def slowest_first(kernels: Sequence[Kernel]) -> list[Kernel]:
    return sorted(kernels, key=lambda each: (-(each.time_ms or 0), -(each.bytes_moved or 0)))


def amounts_of(kernel: Kernel) -> list[str]:
    """Its time, count, FLOPs and bytes."""
    sizes = ("?" if amount is None else si(amount) for amount in (kernel.flops, kernel.bytes_moved))
    return [milliseconds(kernel.time_ms), f"{kernel.count:,.6g}", *sizes]


def tensors_of(kernel: Kernel) -> str:
    return ", ".join(
        f"{dtype}{list(shape)}" for dtype, shape in zip(kernel.dtypes, kernel.shapes, strict=False)
    )


class CostText:
    def __init__(self, costs: Costs, ways: Sequence[Way]) -> None:
        self._costs, self.answer = costs, Answer(costs, ways)

    def cells(self, line: Line) -> dict[str, Cell]:
        if (figures := self.answer.figures(line)) is None:
            return dict.fromkeys(_COLUMNS, Cell("-"))
        bound, share, peak, kept = figures[2:]
        cells = [_amount(each, each.for_a_call) for each in figures[:2]]
        cells += [_amount(each, each.a_second) for each in figures[:2]]
        cells += [Cell(bound or ("-" if figures.flops.a_second is None else "?"))]
        cells += [Cell("-" if share is None else f"{share:.0%}", share)]
        cells += [Cell(in_bytes(each), each) for each in (peak, kept)]
        return dict(zip(_COLUMNS, cells, strict=True))

    def notes(self) -> Iterator[str]:
        yield from map(printable, self.answer.notes())
        by_source = defaultdict(list)
        for peak in self._costs.peaks:
            amount, _, prefix = si(peak.per_second).partition(" ")
            unit = "B/s" if peak.kind == BYTES else f"FLOP/s in {peak.kind}"
            by_source[peak.source].append(f"{amount} {prefix}{unit}")
        for source, amounts in by_source.items():
            yield printable(f"Peaks, {source}: {', '.join(amounts)}.")
        if missing := self.answer.missing_peaks():
            yield printable(
                f"No peak is known for {', '.join(missing)}; give it as in `--peak {missing[0]}=2e12`."
            )

    def gains(self, whole_ms: float, top: int) -> Iterator[str]:
        entries: list[_Entry] = []
        for way, gain in self.answer.gains(top):
            time = f"{gain.milliseconds / (whole_ms or 1):.1%}", milliseconds(gain.milliseconds)
            entries.append(([*time, gain.bound or "?", shortened(name_of(way), 84)], gain.lines))
        if entries:
            yield "Most time to gain, which is a range's own time less what its matmuls need at the peak:"
            yield from self._listed(entries, ">><<")

    def memory(self, top: int) -> Iterator[str]:
        if (memory := self._costs.memory) is None or not top:
            return
        where = shortened(self.answer.name_at(memory.peak.path), 80)
        yield f"Peak of memory: {in_bytes(memory.peak.size)} on {printable(self._costs.device)}, in {where}"
        yield from self._sources([memory.peak.line])
        yield "At that moment, these held it:"
        holders = self.answer.holders(top)
        yield from self._listed(
            [([in_bytes(each.size), shortened(each.name, 100)], [each.line]) for each in holders], "><"
        )

    def kernels(self, kernels: Sequence[Kernel]) -> Iterator[str]:
        ordered = slowest_first(kernels)
        rows = [[*amounts_of(each), f"{shortened(each.name, 60)}  {tensors_of(each)}"] for each in ordered]
        header, *texts = table(["time", "count", "FLOPs", "bytes", "kernel"], rows, ">>>><").splitlines()
        yield f"  {header}"
        for text, kernel in zip(texts, ordered, strict=True):
            yield f"  {text}"
            if kernel.ops and kernel.ops != (kernel.name,):
                yield printable(f"{_INDENT}of {', '.join(kernel.ops)}")
            yield from self._sources(kernel.lines)

    def _listed(self, entries: list[_Entry], align: str) -> Iterator[str]:
        texts = table([""] * len(align), [cells for cells, _ in entries], align).splitlines()[1:]
        for text, (_, lines) in zip(texts, entries, strict=True):
            yield text
            yield from self._sources(lines[:_LINES_IN_A_LIST])
            if lines[_LINES_IN_A_LIST:]:
                yield f"{_INDENT}and {len(lines) - _LINES_IN_A_LIST:,} more in the same kernel"

    def _sources(self, lines: Sequence[str | None]) -> Iterator[str]:
        for source in map(self.answer.source, filter(None, lines)):
            text = printable(f"{_INDENT}{shortened(source.line, 64)}  {source.text}").rstrip()
            yield text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}..."
