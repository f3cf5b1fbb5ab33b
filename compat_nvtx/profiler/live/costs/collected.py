"""The costs that a session has measured: for each path, those of its best recording."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ....internals.cuda import devices_with_a_context
from ....kinds import RangePath, with_those_around
from ....listeners.open_ranges.calls import open_calls
from ....util.tables import some_of
from ...ops.averages import Average, average, sums_of
from ...ops.ledger import CallCosts, CostLedger
from ...ops.levels import Levels
from ...record import boards
from ...record.costs import Costs, Held, Memory, Peak
from ...record.rows import Row, unmeasured
from ..auto.shapes import Shapes
from ..disturbances import Disturbances
from ..line_texts import LineTexts
from .run_memory import RunMemory
from .scaling import Scale, scaled, with_uneven_work

TYPICAL = 0.15
"""How far the size of a typical input is from the mean, at most."""
_MAX_SIZES = 24
_UNSEEN_FREES = "A backward range has no memory figures if its forward pass ran before the measurement."

_AT_THE_LIMIT = (
    "Measuring stopped at its limit of {:,} events (lines, calls and operators of Python),"
    " so the ranges that were open then, or came later, have no costs."
)


class ProfileResult(NamedTuple):
    """Of one recording."""

    ledger: CostLedger
    levels: Levels
    texts: LineTexts
    notes: Sequence[str]
    has_compiled: bool
    is_a_step: bool
    is_cut_short: bool
    limit_reached: int | None
    """In events, if that is what has cut it short."""
    step: int | None
    sizes: dict[str, float]

    def device(self) -> str:
        """The kind of device that its kernels ran on."""
        return min((self.ledger.devices | self.levels.kinds()) - {"cpu"}, default="cpu")


class _Recorded(NamedTuple):
    """What the entries of one recording share."""

    number: int
    notes: Sequence[str]
    device: str
    memory: Memory | None
    texts: dict[str, str]
    sizes: dict[str, float]
    """The mean size of the inputs of each pattern."""
    step: int | None
    is_a_step: bool
    is_undisturbed: bool
    """Whether it came to its end, and torch compiled nothing meanwhile."""


class _Entry(NamedTuple):
    """The costs of one call of a path."""

    average: Average
    calls: int
    sees_all_kernels: bool
    notes: Sequence[str]
    recorded: _Recorded

    def quality(self, shapes: Shapes | None = None) -> tuple[object, ...]:
        """Of two recordings of a path, the greater counts."""
        distance = 0.0
        if shapes is not None:
            sizes = self.recorded.sizes
            distance = max((shapes.sizes[name].distance_of(sizes[name]) for name in sizes), default=0)
        is_steady, is_typical = self.average.measured.is_steady, distance < TYPICAL
        return (
            self.sees_all_kernels,
            is_steady,
            is_typical,
            self.recorded.is_a_step,
            -distance,
            self.recorded.number,
        )

    def with_measured(self, **changes: Any) -> "_Entry":
        measured = dataclasses.replace(self.average.measured, **changes)
        return self._replace(average=self.average._replace(measured=measured))

    def disagrees_with(self, other: "_Entry") -> bool:
        """Whether as many calls had other FLOPs there."""
        is_fair = self.calls == other.calls and self.recorded.is_undisturbed and other.recorded.is_undisturbed
        flops, others = self.average.flops, other.average.flops
        if not is_fair or flops is None or others is None:
            return False
        return not math.isclose(flops, others, rel_tol=TYPICAL)


class Collected:
    def __init__(self) -> None:
        self.run_memory: RunMemory | None = None
        """Only ``run --costs`` has one."""
        self._given_peaks: dict[str, float] = {}
        self._finishers: list[Callable[[], object]] = []
        self.clear()

    def clear(self) -> None:
        self._entries: dict[RangePath, list[_Entry]] = {}
        """One for each size of the inputs. Which size is typical shows only at the end."""
        self._uneven: set[RangePath] = set()
        """The paths whose calls differ in their work, with no known size to explain that."""
        self._outside: _Entry | None = None
        """What ran in none of the measured ranges."""
        self._rest_of_a_step: _Entry | None = None
        """The same, if that was the rest of a step that lay in no range."""
        self._fullest: _Recorded | None = None
        self._recordings, self._device = 0, "cpu"
        self._boards: dict[int | None, str] = {}
        self.has_a_steady_step = self._is_partial = False
        self._latest_notes: Sequence[str] = ()
        self._limit_reached: int | None = None

    def give_peaks(self, peaks: Mapping[str, float]) -> None:
        self._given_peaks.update(peaks)

    def follow_memory(self, disturbances: Disturbances) -> RunMemory:
        self.run_memory = RunMemory(disturbances)
        return self.run_memory

    def finish_with(self, finisher: Callable[[], object]) -> None:
        self._finishers.append(finisher)

    def finish_measuring(self) -> None:
        """End the recording of ``run --costs``, if one is running."""
        for finish in self._finishers:
            finish()

    def has(self, path: RangePath, *, steady: bool = False) -> bool:
        return any(not steady or entry.average.measured.is_steady for entry in self._entries.get(path, ()))

    def has_only_before_training(self, path: RangePath) -> bool:
        """The first step makes the optimizer's state, which a later call comes on top of."""
        return self.has(path) and all(entry.recorded.step == 0 for entry in self._entries[path])

    def steady_sizes(self, path: RangePath) -> list[float]:
        """Those at which a model's steady calls have been measured."""
        steady = (entry for entry in self._entries.get(path, ()) if entry.average.measured.is_steady)
        return [entry.recorded.sizes[path[-1]] for entry in steady if path[-1] in entry.recorded.sizes]

    def note(self, note: str) -> None:
        """The note stands until the next recording."""
        self._latest_notes = list(dict.fromkeys([*self._latest_notes, note]))

    def add(self, found: ProfileResult) -> None:
        device, notes = found.device(), list(found.notes)
        memory = found.levels.memory(device)
        memory = memory and dataclasses.replace(memory, step=found.step)
        self._recordings += 1
        recorded = _Recorded(
            number=self._recordings,
            notes=notes,
            device=device,
            memory=memory,
            texts={},
            sizes=found.sizes,
            step=found.step,
            is_a_step=found.is_a_step,
            is_undisturbed=not (found.is_cut_short or found.has_compiled),
        )
        calls = found.ledger.by_path(is_cut_short=found.is_cut_short)
        entries = {path: _entry(accounts, found, recorded) for path, accounts in calls.items()}
        outside = _entry([found.ledger.outside], found, recorded)
        for line in _lines_of([outside, *entries.values()], memory):
            recorded.texts[line] = found.texts.text_at(line)
        if edited := list(map(os.path.basename, found.texts.edited_files)):
            notes.append(f"The lines of {some_of(edited, 3)} have no text: it was edited after its import.")
        self._latest_notes, self._is_partial = notes, found.is_cut_short
        self._limit_reached = found.limit_reached or self._limit_reached
        # Where optimizers change their turns, a step can end twice in a row.
        is_empty = bool(self._entries) and not entries
        self.has_a_steady_step |= found.is_a_step and not (found.has_compiled or is_empty)
        for path, entry in entries.items():
            known = self._entries.get(path, [])
            alike = [entry, *(each for each in known if each.recorded.sizes == found.sizes)]
            others = [each for each in known if each.recorded.sizes != found.sizes]
            if any(map(entry.disagrees_with, alike)):
                self._uneven.add(path)
            self._entries[path] = [*others[-_MAX_SIZES:], max(alike, key=_Entry.quality)]
        if not found.is_cut_short:
            outside = outside._replace(average=outside.average._replace(peak_bytes=None, kept_bytes=None))
            self._outside = max(outside, self._outside or outside, key=_Entry.quality)
            if found.is_a_step and not any(open_calls()):
                self._rest_of_a_step = self._outside
        self._note_device(recorded)

    def _note_device(self, recorded: _Recorded) -> None:
        if recorded.device != "cpu":
            self._device = recorded.device
        if recorded.device == "cuda":
            names = {index: torch.cuda.get_device_name(index) for index in devices_with_a_context()}
            self._boards = {None: next(iter(names.values()), "")} | names
        self._fullest = max(self._fullest or recorded, recorded, key=self._peak_of)
        if self.run_memory is not None and recorded.memory is not None:
            self.run_memory.after_recording(recorded.memory)

    def _peaks_for(self, entries: Sequence[_Entry]) -> tuple[Peak, ...]:
        kernels = [kernel for entry in entries for kernel in entry.average.kernels]
        return boards.peaks_for(kernels, lambda index: self._boards.get(index, ""))

    def _peak_of(self, recorded: _Recorded) -> int:
        return recorded.memory.peak.size if recorded.memory and recorded.device == self._device else -1

    def texts_of_lines(self) -> dict[str, str]:
        """A reloaded file can have given two recordings different texts for one line. It then has none."""
        entries = [*itertools.chain(*self._entries.copy().values()), self._outside]
        recordings = {entry.recorded.number: entry.recorded for entry in entries if entry is not None}
        if self._fullest is not None:
            recordings[self._fullest.number] = self._fullest
        texts: dict[str, str] = {}
        for recorded in recordings.values():
            for line, text in recorded.texts.items():
                texts[line] = text if texts.get(line, text) == text else ""
        return texts

    def added_to(
        self, rows: Sequence[Row], shapes: Shapes, shown: Mapping[RangePath, RangePath]
    ) -> tuple[Sequence[Row], Costs]:
        """``shown`` has the path under which each row will be shown."""
        used: dict[RangePath, _Entry] = {}
        evaluations = shapes.between_steps()
        for row in rows:
            entry = self._rest_of_a_step if row.kind == "outside" else self._best_entry(row.path, shapes)
            if entry is None or not row.count:
                continue
            if evaluations.intersection(row.path):
                entry = entry.with_measured(calls_in_step=0, is_evaluation=True)
            used[row.path] = entry
        with_costs = [used[row.path].average.added_to(row) if row.path in used else row for row in rows]
        is_partial = self._is_partial and not self.has_a_steady_step
        notes = [note for entry in used.values() for note in (*entry.recorded.notes, *entry.notes)]
        # Another recording has often made up for one that stopped.
        if self._limit_reached is not None and (is_partial or unmeasured(with_costs)):
            notes.append(_AT_THE_LIMIT.format(self._limit_reached))

        def renamed(held: Held) -> Held:
            return dataclasses.replace(held, path=shown.get(held.path, held.path))

        memory = self._memory([row for row in rows if row.path in used], used, shapes)
        costs = Costs(
            device=self._device,
            peaks=self._peaks_for([*used.values(), *filter(None, [self._outside])]),
            memory=memory and memory.with_each_held(renamed),
            notes=tuple(dict.fromkeys([*shapes.notes(), *notes, *self._latest_notes])),
            is_partial=is_partial,
        )
        if self._outside and not any(row.kind == "outside" and row.path in used for row in rows):
            outside = self._outside.average
            costs = dataclasses.replace(costs, kernels=outside.kernels, graphs=outside.measured.graphs)
        at_mean_sizes = scaled(with_costs, _scales(rows, used, shapes))
        return with_uneven_work(at_mean_sizes, self._uneven), costs.with_given_peaks(self._given_peaks)

    def _best_entry(self, path: RangePath, shapes: Shapes) -> _Entry | None:
        if not (entries := self._entries.get(path)):
            return None
        best = max(entries, key=lambda entry: entry.quality(shapes))
        # A typical call may have been measured apart from the step that has shown how often it comes.
        calls = max(entry.average.measured.calls_in_step for entry in entries)
        return best.with_measured(calls_in_step=calls)

    def _memory(self, rows: Sequence[Row], used: Mapping[RangePath, _Entry], shapes: Shapes) -> Memory | None:
        """Of a steady recording, or of a kind of call that has none, such as a script's only prefill."""
        entries = [
            used[row.path] for row in rows if used[row.path].average.measured.is_steady or row.kind == "shape"
        ]
        if not entries:
            entries = [entry for entry in (*used.values(), self._outside) if entry]
        recordings = [entry.recorded for entry in entries if self._peak_of(entry.recorded) >= 0]
        if not recordings:
            return None
        if self.run_memory is None or self._fullest is None or self._fullest.memory is None:
            return max(recordings, key=self._peak_of).memory
        steady = max(recordings, key=lambda each: (each.is_a_step, self._peak_of(each))).memory
        by_range = {path: entry.recorded.memory for path, entry in used.items() if entry.recorded.memory}
        memory = self.run_memory.of_the_job(self._fullest.memory, steady or self._fullest.memory, by_range)
        patterns = _patterns_at(memory.peak.path, rows)
        was_recorded = memory.step == self._fullest.memory.step and not memory.margin
        if was_recorded and not patterns:
            patterns = set(self._fullest.sizes)
        return dataclasses.replace(memory, during=shapes.activity_of(patterns))


def _patterns_at(path: RangePath, rows: Sequence[Row]) -> set[str]:
    """Those of the models' calls around a range, or inside it."""
    if not path:
        return set()
    calls = [row for row in rows if row.kind == "shape"]
    around = {row.stem for row in calls if row.path in with_those_around(path)}
    return around or {row.stem for row in calls if path in with_those_around(row.path)}


def _entry(accounts: Sequence[CallCosts], found: ProfileResult, recorded: _Recorded) -> _Entry:
    sums, notes = sums_of(accounts), []
    costs = average(accounts, len(accounts), recorded.device, found.texts.can_be_changed)
    is_steady = not (found.has_compiled or accounts[0].is_first)
    calls_in_step = len(accounts) if found.is_a_step else 0
    if sums.misses_frees_on_cpu and recorded.device == "cpu":
        costs, notes = costs._replace(peak_bytes=None, kept_bytes=None), [_UNSEEN_FREES]
    entry = _Entry(costs, len(accounts), not sums.is_opaque, notes, recorded)
    return entry.with_measured(is_steady=is_steady, calls_in_step=calls_in_step)


def _scales(rows: Sequence[Row], used: Mapping[RangePath, _Entry], shapes: Shapes) -> dict[RangePath, Scale]:
    scales = {}
    for row in rows:
        if row.kind != "shape" or row.path not in used:
            continue
        sizes, measured = shapes.sizes.get(row.stem), used[row.path].recorded.sizes.get(row.stem)
        if sizes is None or not sizes.mean or not measured:
            continue
        scale = Scale(to_the_mean=sizes.mean / measured, to_the_timed=sizes.mean_of_timed / sizes.mean)
        if scale != Scale(1, 1):
            scales[row.path] = scale
    return scales


def _lines_of(entries: Iterable[_Entry], memory: Memory | None) -> Iterator[str]:
    for entry in entries:
        for kernel in (*entry.average.kernels, *entry.average.measured.graphs):
            yield from kernel.lines
        if entry.average.measured.slowest_line:
            yield entry.average.measured.slowest_line
    if memory is not None:
        yield from (held.line for held in (memory.peak, *memory.holders, *memory.outliving) if held.line)
