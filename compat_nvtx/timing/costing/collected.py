"""The costs that a session has measured: for each path, those of its best recording."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch

from ...costs.averages import Average, average, sums_of
from ...costs.ledger import Account, Ledger
from ...costs.levels import Levels
from ...kinds import RangePath
from ...listeners.open_ranges.calls import open_calls
from ...record import boards
from ...record.costs import Costs, Held, Memory, Peak
from ...record.rows import Row
from ...tables import some_of
from .line_texts import LineTexts

_UNSEEN_FREES = "A backward range has no memory figures if its forward pass ran before the measurement."


class Findings(NamedTuple):
    """Of one recording."""

    ledger: Ledger
    levels: Levels
    texts: LineTexts
    notes: Sequence[str]
    has_compiled: bool
    is_a_step: bool
    is_cut_short: bool

    def device(self) -> str:
        """The kind of device that its kernels ran on."""
        return min((self.ledger.devices | self.levels.kinds()) - {"cpu"}, default="cpu")


class _Quality(NamedTuple):
    """Of two recordings of a path, the greater is kept."""

    sees_all_kernels: bool
    is_steady: bool
    is_of_a_step: bool


@dataclasses.dataclass(frozen=True)
class _Entry:
    """The costs of one call of a path."""

    average: Average
    quality: _Quality
    notes: Sequence[str]
    device: str
    memory: Memory | None
    """That of its whole recording."""
    texts: dict[str, str]
    """Those of the lines of its whole recording."""


def _better(new: _Entry, old: _Entry | None) -> _Entry:
    return new if old is None or new.quality >= old.quality else old


class Collected:
    def __init__(self) -> None:
        self._given_peaks: dict[str, float] = {}
        self._finishers: list[Callable[[], object]] = []
        self.clear()

    def clear(self) -> None:
        self._entries: dict[RangePath, _Entry] = {}
        self._outside: _Entry | None = None
        """What ran in none of the measured ranges."""
        self._rest_of_a_step: _Entry | None = None
        """The same, if that was the rest of a step that lay in no range."""
        self._device = "cpu"
        self._peaks: dict[str, Peak] = {}
        self.has_a_steady_step = False
        self._latest_notes: Sequence[str] = ()
        self._is_partial = False
        self._texts: dict[str, str] | None = None

    def give_peaks(self, peaks: Mapping[str, float]) -> None:
        self._given_peaks.update(peaks)

    def finish_with(self, finisher: Callable[[], object]) -> None:
        self._finishers.append(finisher)

    def finish_measuring(self) -> None:
        """End the recording of ``run --costs``, if one is running."""
        for finish in self._finishers:
            finish()

    def note_a_step(self, *, is_steady: bool) -> None:
        self.has_a_steady_step = is_steady

    def has(self, path: RangePath, *, steady: bool = False) -> bool:
        return path in self._entries and (not steady or self._entries[path].quality.is_steady)

    def note(self, note: str) -> None:
        """The note stands until the next recording."""
        self._latest_notes = list(dict.fromkeys([*self._latest_notes, note]))

    def add(self, found: Findings) -> None:
        device, texts, notes = found.device(), dict[str, str](), list(found.notes)
        memory = found.levels.memory(device)
        calls = found.ledger.by_path(is_cut_short=found.is_cut_short)
        entries = {path: _entry(each, found, notes, memory, texts) for path, each in calls.items()}
        outside = _entry([found.ledger.outside], found, notes, memory, texts)
        for line in _lines_of([outside, *entries.values()], memory):
            texts[line] = found.texts.text_at(line)
        if edited := list(map(os.path.basename, found.texts.edited_files)):
            notes.append(f"The lines of {some_of(edited, 3)} have no text: it was edited after its import.")
        self._latest_notes, self._is_partial, self._texts = notes, found.is_cut_short, None
        for path, entry in entries.items():
            self._entries[path] = _better(entry, self._entries.get(path))
        if not found.is_cut_short:
            without_memory = outside.average._replace(peak_bytes=None, kept_bytes=None)
            self._outside = _better(dataclasses.replace(outside, average=without_memory), self._outside)
            if found.is_a_step and not any(open_calls()):
                self._rest_of_a_step = self._outside
        if device != "cpu":
            self._device = device
        if device == "cuda":
            kernels = (kernel for entry in (outside, *entries.values()) for kernel in entry.average.kernels)
            kinds = {kernel.kind_of_peak for kernel in kernels if kernel.flops}
            self._peaks.update(
                (peak.kind, peak) for peak in boards.peaks_of(torch.cuda.get_device_name(), kinds)
            )

    def text_at(self, line: str) -> str:
        """A reloaded file can have given two recordings different texts for one line."""
        if self._texts is None:
            self._texts = {}
            entries = (*self._entries.values(), self._outside)
            for texts in {id(entry.texts): entry.texts for entry in entries if entry}.values():
                for known, text in texts.items():
                    self._texts[known] = text if self._texts.get(known, text) == text else ""
        return self._texts.get(line, "")

    def added_to(
        self, rows: Sequence[Row], shown: Mapping[RangePath, RangePath]
    ) -> tuple[tuple[Row, ...], Costs]:
        """``shown`` has the path under which each row will be shown."""
        used: dict[RangePath, _Entry] = {}
        for row in rows:
            entry = self._rest_of_a_step if row.kind == "outside" else self._entries.get(row.path)
            if entry is not None and row.count:
                used[row.path] = entry
        notes = [note for entry in used.values() for note in entry.notes]
        memory = self._largest_memory([row for row in rows if row.path in used], used)
        costs = Costs(
            device=self._device,
            peaks=tuple(self._peaks.values()),
            memory=memory and _renamed(memory, shown),
            notes=tuple(dict.fromkeys([*notes, *self._latest_notes])),
            is_partial=self._is_partial,
        )
        if self._outside and not any(row.kind == "outside" and row.path in used for row in rows):
            costs = dataclasses.replace(
                costs, kernels=self._outside.average.kernels, graphs=self._outside.average.measured.graphs
            )
        with_costs = tuple(used[row.path].average.added_to(row) if row.path in used else row for row in rows)
        return with_costs, costs.with_given_peaks(self._given_peaks)

    def _largest_memory(self, rows: Sequence[Row], used: Mapping[RangePath, _Entry]) -> Memory | None:
        """Of a steady recording, or of a kind of call that has none, such as a script's only prefill."""
        entries = [used[row.path] for row in rows if used[row.path].quality.is_steady or row.kind == "shape"]
        if not entries:
            entries = [entry for entry in (*used.values(), self._outside) if entry]
        found = [entry.memory for entry in entries if entry.memory and entry.device == self._device]
        return max(found, key=lambda memory: memory.peak.size, default=None)


def _entry(
    accounts: Sequence[Account],
    found: Findings,
    notes: Sequence[str],
    memory: Memory | None,
    texts: dict[str, str],
) -> _Entry:
    sums, device = sums_of(accounts), found.device()
    costs = average(accounts, len(accounts), device, found.texts.can_be_changed)
    is_steady = not (found.has_compiled or accounts[0].is_first)
    calls_in_step = len(accounts) if found.is_a_step else 0
    costs = costs._replace(
        measured=dataclasses.replace(costs.measured, is_steady=is_steady, calls_in_step=calls_in_step)
    )
    if sums.misses_frees_on_cpu and device == "cpu":
        costs, notes = costs._replace(peak_bytes=None, kept_bytes=None), [*notes, _UNSEEN_FREES]
    return _Entry(
        costs, _Quality(not sums.is_sealed, is_steady, found.is_a_step), notes, device, memory, texts
    )


def _lines_of(entries: Iterable[_Entry], memory: Memory | None) -> Iterator[str]:
    for entry in entries:
        for kernel in (*entry.average.kernels, *entry.average.measured.graphs):
            yield from kernel.lines
        if entry.average.measured.slowest_line:
            yield entry.average.measured.slowest_line
    if memory is not None:
        yield from (held.line for held in (memory.peak, *memory.holders) if held.line)


def _renamed(memory: Memory, shown: Mapping[RangePath, RangePath]) -> Memory:
    def renamed(held: Held) -> Held:
        return dataclasses.replace(held, path=shown.get(held.path, held.path))

    holders, levels = tuple(map(renamed, memory.holders)), tuple(map(renamed, memory.levels))
    return dataclasses.replace(memory, peak=renamed(memory.peak), holders=holders, levels=levels)
