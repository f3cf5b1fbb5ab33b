"""The costs that a session has measured: for each path, those of its best recording."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch

from ...internals import data_sheets
from ...kinds import RangePath
from ...listeners.open_ranges.calls import open_calls
from ...record.costs import BYTES, Costs, Held, Kernel, Measured, Memory, Peak, dtype_of
from ...record.merging import sum_if_known
from ...record.rows import Row
from .held import Levels
from .ledger import Account, Charge, Sums

MAX_SHAPES = 8
_UNSEEN_FREES = "A backward range has no memory figures if its forward pass ran before the measurement."


class Coverage(NamedTuple):
    """What a recording was of."""

    has_compiled: bool
    is_a_step: bool


class _Quality(NamedTuple):
    """Of two recordings of a path, the greater is kept."""

    sees_all_kernels: bool
    is_steady: bool
    is_of_a_step: bool


@dataclasses.dataclass(frozen=True)
class _Entry:
    """The costs of one call of a path."""

    flops: int | None
    bytes_moved: int | None
    peak_bytes: int | None
    kept_bytes: int | None
    kernels: tuple[Kernel, ...]
    measured: Measured
    quality: _Quality
    notes: Sequence[str]
    device: str
    memory: Memory | None
    """That of its whole recording."""

    def added_to(self, row: Row) -> Row:
        return dataclasses.replace(
            row,
            flops=self.flops,
            bytes_moved=self.bytes_moved,
            peak_bytes=self.peak_bytes,
            kept_bytes=self.kept_bytes,
            kernels=self.kernels,
            measured=self.measured,
        )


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

    def add(
        self,
        calls: Mapping[RangePath, list[Account]],
        outside: Account | None,
        levels: Levels,
        notes: Sequence[str],
        coverage: Coverage,
    ) -> None:
        self._latest_notes, memory = notes, levels.memory()
        for path, accounts in calls.items():
            entry = _entry(accounts, coverage, notes, levels.device, memory)
            self._entries[path] = _better(entry, self._entries.get(path))
        if outside is not None:
            entry = _entry([outside], coverage, notes, levels.device, memory)
            self._outside = _better(
                dataclasses.replace(entry, peak_bytes=None, kept_bytes=None), self._outside
            )
            if coverage.is_a_step and not any(open_calls()):
                self._rest_of_a_step = self._outside
        if levels.device != "cpu":
            self._device = levels.device
        if self._device == "cuda":
            self._peaks.update({peak.kind: peak for peak in _peaks_of_the_gpu(_dtypes_of_matmuls(calls))})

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
        )
        if self._outside and not any(row.kind == "outside" and row.path in used for row in rows):
            costs = dataclasses.replace(
                costs, kernels=self._outside.kernels, graphs=self._outside.measured.graphs
            )
        with_costs = tuple(used[row.path].added_to(row) if row.path in used else row for row in rows)
        return with_costs, costs.with_given_peaks(self._given_peaks)

    def _largest_memory(self, rows: Sequence[Row], used: Mapping[RangePath, _Entry]) -> Memory | None:
        """Of a steady recording, or of a kind of call that has none, such as a script's only prefill."""
        entries = [used[row.path] for row in rows if used[row.path].quality.is_steady or row.kind == "shape"]
        if not entries:
            entries = [entry for entry in (*used.values(), self._outside) if entry]
        found = [entry.memory for entry in entries if entry.memory and entry.device == self._device]
        return max(found, key=lambda memory: memory.peak.size, default=None)


def _peaks_of_the_gpu(dtypes: Iterable[str]) -> list[Peak]:
    name = torch.cuda.get_device_name()
    found, source = data_sheets.peaks_of(name), f"from torch's data sheet of the {name}"
    return [Peak(kind, found[kind], source) for kind in sorted({BYTES, "float32", *dtypes} & set(found))]


def _dtypes_of_matmuls(calls: Mapping[RangePath, list[Account]]) -> set[str]:
    kernels = (kernel for accounts in calls.values() for each in accounts for kernel in each.kernels)
    return {dtype_of(work.dtypes) for work, _, _ in kernels if work.flops}


def _entry(
    accounts: Sequence[Account], coverage: Coverage, notes: Sequence[str], device: str, memory: Memory | None
) -> _Entry:
    """The mean of the calls, and the highest of their peaks."""
    calls, sums, host_time = len(accounts), Sums(), Counter[str]()
    for account in accounts:
        sums.add(account.sums)
        for lines, time in account.host_time.items():
            if lines:
                host_time[lines[0]] += time
    is_steady = not (coverage.has_compiled or accounts[0].is_first)
    measured = Measured(
        known_flops=round(sums.flops / calls),
        known_bytes=round(sums.bytes_moved / calls),
        graphs=_kernels((graph for account in accounts for graph in account.graphs), calls),
        is_steady=is_steady,
        host_ms=round(host_time.total() / calls / 1e6, 6),
        slowest_line=max(host_time, key=host_time.__getitem__, default=None),
        calls_in_step=calls if coverage.is_a_step else 0,
    )
    return _Entry(
        flops=None if sums.lacks_flops else measured.known_flops,
        bytes_moved=None if sums.lacks_bytes else measured.known_bytes,
        peak_bytes=None if sums.lacks_memory else max(account.peak for account in accounts),
        kept_bytes=None if sums.lacks_memory else round(sum(account.kept for account in accounts) / calls),
        kernels=_kernels((kernel for account in accounts for kernel in account.kernels), calls),
        measured=measured,
        quality=_Quality(not sums.is_sealed, is_steady, coverage.is_a_step),
        notes=[*notes, _UNSEEN_FREES] if sums.lacks_memory else notes,
        device=device,
        memory=memory,
    )


def _kernels(charges: Iterable[Charge], calls: int) -> tuple[Kernel, ...]:
    times = defaultdict(list)
    for charge in charges:
        times[charge.work, charge.lines].append(charge.time)
    kernels = []
    for (work, lines), launches in times.items():
        by_size = sorted(range(len(work.shapes)), key=lambda index: -math.prod(work.shapes[index]))
        shown = sorted(by_size[:MAX_SHAPES])
        time = sum_if_known(launches)
        one_launch = Kernel(
            name=work.name,
            ops=work.ops,
            shapes=tuple(work.shapes[index] for index in shown),
            dtypes=tuple(work.dtypes[index] for index in shown),
            device=work.device,
            count=1,
            flops=work.flops,
            bytes_moved=work.bytes_moved,
            time_ms=None if time is None else time / len(launches) / 1e6,
            lines=lines,
            is_compiled=work.is_compiled,
        )
        kernels.append(one_launch.times(len(launches) / calls))
    return tuple(kernels)


def _renamed(memory: Memory, shown: Mapping[RangePath, RangePath]) -> Memory:
    def renamed(held: Held) -> Held:
        return dataclasses.replace(held, path=shown.get(held.path, held.path))

    return Memory(
        memory.before,
        renamed(memory.peak),
        tuple(map(renamed, memory.holders)),
        tuple(map(renamed, memory.levels)),
    )
