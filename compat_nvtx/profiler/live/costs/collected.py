"""Keep what a session's recordings have measured, and add it to the rows of a record."""

import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ....internals.cuda import devices_with_a_context
from ....kinds import RangePath, with_those_around
from ....util.tables import some_of
from ...ops.averages import Average, average, sums_of
from ...ops.ledger import CallCosts, CostLedger
from ...ops.levels import Levels
from ...record import boards
from ...record.costs import Costs, Held, Memory, ProfiledStep
from ...record.rows import Row, unmeasured
from ...record.steps import profiled_step
from ..auto.shapes import Shapes
from ..line_texts import LineTexts
from ..step_log import Activity, LoggedStep, Profile

if TYPE_CHECKING:
    from .model_inputs import ModelInputs
    from .run_memory import RunMemory

_MAX_PROFILED_STEPS = 16
_UNSEEN_FREES = "A backward range has no memory figures if its forward pass ran before the measurement."
_AT_THE_LIMIT = (
    "Measuring stopped at its limit of {:,} events (lines, calls and operators of Python),"
    " so the ranges that were open then, or came later, have no costs."
)


class ProfileResult(NamedTuple):
    """The kernels and allocations that one recording has seen."""

    ledger: CostLedger
    levels: Levels
    texts: LineTexts
    notes: Sequence[str]
    has_compiled: bool
    is_scheduled: bool
    is_cut_short: bool
    limit_reached: int | None
    """This is the limit on events that stopped the recording early, if one did."""
    step: int | None
    profile: Profile
    inputs: dict[str, tuple[int, ...]]
    """This maps the name of each ``Pattern`` to the input sizes of its first recorded call."""
    busy_ms: float | None

    def device(self) -> str:
        """Return the type of device that the recording used, preferring an accelerator to the CPU."""
        return min((self.ledger.devices | self.levels.kinds()) - {"cpu"}, default="cpu")


@dataclasses.dataclass(eq=False)
class _Recorded:
    """The summary of one recording, which is kept after its ``ProfileResult`` is dropped."""

    order: int
    """Higher wins: the latest ``costs`` block, or the first scheduled recording, which longer runs share."""
    notes: Sequence[str]
    device: str
    memory: Memory | None
    profile: Profile | None
    """This is None if the recording was cut short."""
    inputs: dict[str, tuple[int, ...]]
    has_compiled: bool
    busy_ms: float | None
    texts: dict[str, str] = dataclasses.field(default_factory=dict)
    entries: dict[RangePath, "_Entry"] = dataclasses.field(default_factory=dict)
    """The empty path stands for what ran in no range."""

    @property
    def steps(self) -> list[LoggedStep]:
        """Return the recorded steps, or an empty list unless all of them were recorded in full."""
        return self.profile.steps if self.profile and self.profile.has_whole_steps() else []


class _WholeSteps(NamedTuple):
    """A recording with its ``steps``, which are read once: the job may run on while a snapshot is taken."""

    recorded: _Recorded
    steps: list[LoggedStep]

    def quality(self) -> tuple[bool, bool]:
        sees_all_kernels = all(entry.sees_all_kernels for entry in self.recorded.entries.values())
        first = self.steps[0]
        return sees_all_kernels, first.number > 0 and not (self.recorded.has_compiled or first.is_disturbed)


class _Entry(NamedTuple):
    """The costs of the mean call of one path in one recording."""

    average: Average
    calls: int
    sees_all_kernels: bool
    notes: Sequence[str]
    recorded: _Recorded

    def quality(self) -> tuple[object, ...]:
        """Return a sort key. The entry with the highest key is reported."""
        is_steady = self.average.measured.is_steady
        return self.sees_all_kernels, is_steady, bool(self.recorded.steps), self.recorded.order

    def with_measured(self, **changes: Any) -> "_Entry":
        measured = dataclasses.replace(self.average.measured, **changes)
        return self._replace(average=self.average._replace(measured=measured))


class Collected:
    """The FLOPs, bytes and memory that a session has measured. Recordings add to it, and snapshots read it.

    A row gets the costs of one recording. They are exact if all recordings agree on its FLOPs and its model's
    inputs never varied. Otherwise they are marked as a sample, with the range of FLOPs seen. They are also a
    sample if ``run --costs`` recorded only some calls and saw no model's inputs.
    """

    def __init__(self) -> None:
        self.run_memory: RunMemory | None = None
        """This tracks memory over the whole run. It is None except under ``run --costs``."""
        self.model_inputs: ModelInputs | None = None
        """This stands in for the session's ``Shapes`` under ``run --costs`` without ``--auto``."""
        self._given_peaks: dict[str, float] = {}
        self._finishers: list[Callable[[], object]] = []
        self.clear()

    def clear(self) -> None:
        self._best: dict[RangePath, _Entry] = {}
        self._flops = defaultdict[tuple[RangePath, int], dict[int, Profile]](dict)
        """This maps a path and its number of calls in a recording to the FLOP counts that were seen."""
        self.steady_profiles = Counter[RangePath]()
        self._of_steps: list[_Recorded] = []
        self._fullest: _Recorded | None = None
        self._recordings, self._device, self._is_partial = 0, "cpu", False
        self._boards: dict[int | None, str] = {}
        self._latest_notes: Sequence[str] = ()
        self._limit_reached: int | None = None

    def give_peaks(self, peaks: Mapping[str, float]) -> None:
        self._given_peaks.update(peaks)

    def finish_with(self, finisher: Callable[[], object]) -> None:
        self._finishers.append(finisher)

    def finish_measuring(self) -> None:
        """End the recording of ``run --costs``, if one is running."""
        for finish in self._finishers:
            finish()

    def has(self, path: RangePath) -> bool:
        return bool(path) and path in self._best

    def note(self, note: str) -> None:
        """Add a note to the report. The next recording's notes replace it."""
        self._latest_notes = list(dict.fromkeys([*self._latest_notes, note]))

    def add(self, found: ProfileResult) -> None:
        device, notes = found.device(), list(found.notes)
        memory = found.levels.memory(device)
        self._recordings += 1
        recorded = _Recorded(
            order=-self._recordings if found.is_scheduled else self._recordings,
            notes=notes,
            device=device,
            memory=memory and dataclasses.replace(memory, step=found.step),
            profile=None if found.is_cut_short else found.profile,
            inputs=found.inputs,
            has_compiled=found.has_compiled,
            busy_ms=found.busy_ms,
        )
        calls = found.ledger.by_path(is_cut_short=found.is_cut_short)
        if not found.is_cut_short:
            calls[()] = [found.ledger.outside]
        recorded.entries = {path: _entry(accounts, found, recorded) for path, accounts in calls.items()}
        recorded.texts = {line: found.texts.text_at(line) for line in _lines_of(recorded)}
        if edited := list(map(os.path.basename, found.texts.edited_files)):
            notes.append(f"The lines of {some_of(edited, 3)} have no text: it was edited after its import.")
        self._latest_notes, self._is_partial = notes, found.is_cut_short
        self._limit_reached = found.limit_reached or self._limit_reached
        for path, entry in recorded.entries.items():
            self._best[path] = max(entry, self._best.get(path, entry), key=_Entry.quality)
            self.steady_profiles[path] += entry.average.measured.is_steady
            if path and entry.average.flops is not None and not found.has_compiled:
                self._flops[path, entry.calls].setdefault(entry.average.flops, found.profile)
        if recorded.steps:
            self._of_steps = [*self._of_steps, recorded][-_MAX_PROFILED_STEPS:]
        self._note_device(recorded)

    def _note_device(self, recorded: _Recorded) -> None:
        if recorded.device != "cpu":
            self._device = recorded.device
        if recorded.device == "cuda":
            names = {index: torch.cuda.get_device_name(index) for index in devices_with_a_context()}
            self._boards = {None: next(iter(names.values()), "")} | names
        self._fullest = max(self._fullest or recorded, recorded, key=self._peak_of)
        if self.run_memory is not None and recorded.memory is not None and recorded.steps:
            self.run_memory.after_recording(recorded.memory, recorded.device)

    def _peak_of(self, recorded: _Recorded) -> int:
        return recorded.memory.peak.size if recorded.memory and recorded.device == self._device else -1

    def texts_of_lines(self) -> dict[str, str]:
        """Return each line's text. A line has none if its file was reloaded between two recordings."""
        recordings = {entry.recorded for entry in self._best.copy().values()}
        texts: dict[str, str] = {}
        for recorded in filter(None, [*recordings, *self._of_steps, self._fullest]):
            for line, text in recorded.texts.items():
                texts[line] = text if texts.get(line, text) == text else ""
        return texts

    def added_to(
        self,
        rows: Sequence[Row],
        shapes: Shapes,
        shown: Mapping[RangePath, RangePath],
        apart: Collection[Activity],
        logged: Sequence[LoggedStep],
    ) -> tuple[Sequence[Row], Costs]:
        """Return the rows with costs added, and the job's ``Costs``. ``shown`` maps paths to shown paths."""
        evaluations, varying = shapes.patterns_of(apart), shapes.varying()
        of_steps = self._profiles_of_steps(apart)
        step = next(iter(of_steps), None)
        samples = _sampled_paths(rows, varying)
        inputs = self.model_inputs
        are_inputs_known = bool(shapes.patterns) if inputs is None else inputs.are_constant
        may_any_call_differ = self.run_memory is not None and not are_inputs_known
        used: dict[RangePath, _Entry] = {}
        for row in rows:
            own = () if row.kind == "outside" else row.path
            entry = self._best.get(own)
            if entry is None or not row.count or not (own or entry.recorded.steps):
                continue
            flops, is_evaluation = (
                self._flops_of(own, entry.calls),
                bool(evaluations.intersection(own)),
            )
            in_the_step = step.recorded.entries.get(own) if step and not is_evaluation else None
            is_a_sample = len(flops) > 1 or row.path in samples or (not own and bool(varying - evaluations))
            is_a_sample |= may_any_call_differ and row.count > entry.calls
            used[row.path] = entry.with_measured(
                calls_in_step=in_the_step.calls / len(step.steps) if step and in_the_step else 0,
                is_evaluation=is_evaluation,
                is_estimate=is_a_sample,
                flops_range=(min(flops), max(flops)) if len(flops) > 1 else (),
                inputs=entry.recorded.inputs.get(row.path[-1], ()),
            )
        with_costs = [used[row.path].average.added_to(row) if row.path in used else row for row in rows]
        is_partial = self._is_partial and not of_steps
        notes = [note for entry in used.values() for note in (*entry.recorded.notes, *entry.notes)]
        # Another recording has often made up for one that stopped.
        if self._limit_reached is not None and (is_partial or unmeasured(with_costs)):
            notes.append(_AT_THE_LIMIT.format(self._limit_reached))

        def renamed(held: Held) -> Held:
            return dataclasses.replace(held, path=shown.get(held.path, held.path))

        memory = self._memory([row for row in rows if row.path in used], used, shapes, logged)
        kernels = [kernel for entry in self._best.copy().values() for kernel in entry.average.kernels]
        costs = Costs(
            device=self._device,
            peaks=boards.peaks_for(kernels, lambda index: self._boards.get(index, "")),
            memory=memory and memory.with_each_held(renamed),
            notes=tuple(dict.fromkeys([*notes, *self._latest_notes])),
            is_partial=is_partial,
            profiled=tuple(_profiled_step(each, rows, evaluations) for each in of_steps),
            inputs_vary=bool(varying - evaluations) or (inputs is not None and inputs.have_varied),
        )
        if () in self._best and not any(row.kind == "outside" and row.path in used for row in rows):
            outside = self._best[()].average
            costs = dataclasses.replace(
                costs, kernels=outside.kernels, graphs=outside.measured.graphs, syncs=outside.measured.syncs
            )
        return with_costs, costs.with_given_peaks(self._given_peaks)

    def _flops_of(self, path: RangePath, calls: int) -> list[int]:
        """Return the distinct FLOP counts of a call, except in disturbed steps, as when the job died."""
        seen = self._flops.get((path, calls), {}).copy()
        return [
            flops for flops, profile in seen.items() if not any(step.is_disturbed for step in profile.steps)
        ]

    def _profiles_of_steps(self, apart: Collection[Activity]) -> list[_WholeSteps]:
        """Return the recordings of whole steps in steady state, best first.

        Warm-up steps are used instead if there are no others, or if CUDA graphs hide the others' kernels.
        """
        found = (_WholeSteps(each, each.steps) for each in self._of_steps)
        whole = [each for each in found if not all(step.has_only(apart) for step in each.steps)]
        best = max((each.quality() for each in whole), default=None)
        return sorted(
            (each for each in whole if each.quality() == best), key=lambda each: -each.recorded.order
        )

    def _memory(
        self,
        rows: Sequence[Row],
        used: Mapping[RangePath, _Entry],
        shapes: Shapes,
        logged: Sequence[LoggedStep],
    ) -> Memory | None:
        if self.run_memory is not None and self._fullest is not None and self._fullest.memory is not None:
            latest = next(
                (each.memory for each in reversed(self._of_steps) if each.memory), self._fullest.memory
            )
            memory = self.run_memory.of_the_job(self._fullest.memory, latest, logged)
            patterns = _patterns_at(memory.peak.path, rows)
            if not patterns and memory.peak == self._fullest.memory.peak:
                patterns = set(self._fullest.inputs)
            return dataclasses.replace(memory, during=shapes.activity_of(patterns))
        entries = [entry for entry in used.values() if entry.average.measured.is_steady]
        recordings = [entry.recorded for entry in entries or self._best.copy().values()]
        fullest = max(recordings, key=self._peak_of, default=None)
        return fullest.memory if fullest and self._peak_of(fullest) >= 0 else None


def _profiled_step(whole: _WholeSteps, rows: Sequence[Row], evaluations: set[str]) -> ProfiledStep:
    recorded, steps = whole
    recomputing = {row.path for row in rows if row.phase == "recompute"}
    kernels = (
        (kernel, entry.calls / len(steps), not recomputing.isdisjoint(with_those_around(path)))
        for path, entry in recorded.entries.items()
        if evaluations.isdisjoint(path)
        for kernel in entry.average.kernels
    )
    step = profiled_step(steps[0].number, kernels)
    if recorded.busy_ms is None or not all(map(evaluations.isdisjoint, recorded.entries)):
        return step
    return dataclasses.replace(step, busy_ms=recorded.busy_ms / len(steps))


def _sampled_paths(rows: Sequence[Row], varying: Collection[str]) -> set[RangePath]:
    """Return the calls of models whose inputs vary, in any phase, with the ranges inside and around them."""
    inside: set[RangePath] = set()
    for row in rows:
        if row.path[:-1] in inside or (row.kind == "shape" and row.stem in varying):
            inside.add(row.path)
    return {around for path in inside for around in with_those_around(path)}


def _patterns_at(path: RangePath, rows: Sequence[Row]) -> set[str]:
    """Return the pattern names of the model calls that enclose a range, or else of those inside it."""
    if not path:
        return set()
    calls = [row for row in rows if row.kind == "shape"]
    around = {row.stem for row in calls if row.path in with_those_around(path)}
    return around or {row.stem for row in calls if path in with_those_around(row.path)}


def _entry(accounts: Sequence[CallCosts], found: ProfileResult, recorded: _Recorded) -> _Entry:
    sums, notes = sums_of(accounts), []
    costs = average(accounts, len(accounts), recorded.device, found.texts.can_be_changed)
    if not accounts[0].path:
        costs = costs._replace(peak_bytes=None, kept_bytes=None)
    elif sums.misses_frees_on_cpu and recorded.device == "cpu" and found.levels.counts_cpu_itself:
        costs, notes = costs._replace(peak_bytes=None, kept_bytes=None), [_UNSEEN_FREES]
    is_warm_up = accounts[0].is_first or (not accounts[0].path and found.step == 0)
    entry = _Entry(costs, len(accounts), not sums.is_opaque, notes, recorded)
    return entry.with_measured(is_steady=not (found.has_compiled or is_warm_up))


def _lines_of(recorded: _Recorded) -> Iterable[str]:
    def lines() -> Iterator[str | None]:
        for entry in recorded.entries.values():
            for kernel in (
                *entry.average.kernels,
                *entry.average.measured.graphs,
                *entry.average.measured.syncs,
            ):
                yield from kernel.lines
            yield entry.average.measured.slowest_line
        if (memory := recorded.memory) is not None:
            for held in (memory.peak, *memory.holders, *memory.outliving):
                yield from (held.line, held.caller)

    return filter(None, lines())
