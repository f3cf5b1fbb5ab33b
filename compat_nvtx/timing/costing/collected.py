"""The costs that this process has measured: for each path, those of its best recording."""

import contextlib
import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...listeners.open_ranges.calls import RangePath, open_calls
from ..auto.kinds import has_a_shape
from ..auto.outside import OUTSIDE
from ..cost_records import Costs, Held, Kernel, Measured, Memory, Peak, dtype_of
from ..rows import Row
from . import peaks
from .held import Levels
from .ledger import Account, Charge

MAX_SHAPES = 8
_UNSEEN_FREES = "A backward range has no memory figures if its forward pass ran before the measurement."


class Kind(NamedTuple):
    """What a recording was of."""

    has_compiled: bool
    is_a_step: bool


class _Entry(NamedTuple):
    fields: dict[str, Any]
    """Those of a ``Row``."""
    rank: tuple[bool, bool, bool]
    """Whether all of its kernels could be seen, whether it is steady, and whether it is of a whole step."""
    notes: Sequence[str]
    memory: tuple[str, Memory | None]
    """That of its whole recording, with the kind of device."""


def _better(new: _Entry, old: _Entry | None) -> _Entry:
    return new if old is None or new.rank >= old.rank else old


class Collected:
    def __init__(self) -> None:
        self.given_peaks: Mapping[str, float] = {}
        self.before_a_report: Callable[[], object] = bool
        self.clear()

    def clear(self) -> None:
        self._entries: dict[RangePath, _Entry] = {}
        self._outside: _Entry | None = None
        self._device = "cpu"
        self._peaks: dict[str, Peak] = {}
        self.has_a_steady_step = False
        self._latest_notes: Sequence[str] = ()

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        self.before_a_report()
        kept = vars(self).copy()
        self.clear()
        try:
            yield
        finally:
            vars(self).update(kept)

    def has(self, path: RangePath, *, steady: bool = False) -> bool:
        return path in self._entries and (not steady or self._entries[path].fields["measured"].is_steady)

    def note(self, note: str) -> None:
        """The note stands until the next recording."""
        self._latest_notes = list({*self._latest_notes, note})

    def add(
        self,
        calls: Mapping[RangePath, list[Account]],
        outside: Account | None,
        levels: Levels,
        notes: Sequence[str],
        kind: Kind,
    ) -> None:
        """``outside`` ran in none of the measured ranges. It has a row only for a step in no range."""
        self._latest_notes, memory = notes, (levels.device, levels.memory())

        def entry(accounts: list[Account]) -> _Entry:
            totals = sum((each.totals for each in accounts), Counter[str]())
            is_steady = not (kind.has_compiled or accounts[0].is_first)
            has_memory = not totals["unknown memory"] and accounts[0] is not outside
            fields = _for_one_call(
                accounts, totals, kind.is_a_step, is_steady=is_steady, has_memory=has_memory
            )
            own_notes = [*notes, *[_UNSEEN_FREES] * bool(totals["unknown memory"])]
            return _Entry(fields, (not totals["sealed"], is_steady, kind.is_a_step), own_notes, memory)

        for path, accounts in calls.items():
            self._entries[path] = _better(entry(accounts), self._entries.get(path))
        if outside is not None:
            self._outside = _better(entry([outside]), self._outside)
            if kind.is_a_step and not any(open_calls()):
                self._entries[OUTSIDE,] = self._outside
        self._device = self._device if levels.device == "cpu" else levels.device
        if self._device == "cuda":
            self._peaks.update({peak.kind: peak for peak in peaks.of_the_gpu(_dtypes_of_matmuls(calls))})

    def _largest_memory(self, used: Mapping[RangePath, _Entry]) -> Memory | None:
        """Of a steady recording, or of a kind of call that has none, such as a script's only prefill."""
        regular = [each for path, each in used.items() if each.rank[1] or has_a_shape(path[-1])]
        entries = regular or [*used.values(), *filter(None, [self._outside])]
        found = (memory for device, memory in (each.memory for each in entries) if device == self._device)
        return max(filter(None, found), key=lambda each: each.peak.size, default=None)

    def added_to(
        self, rows: Sequence[Row], shown: Callable[[RangePath], RangePath]
    ) -> tuple[tuple[Row, ...], Costs]:
        """``shown`` gives the path under which a row will be shown."""
        used = {row.path: self._entries[row.path] for row in rows if row.path in self._entries and row.count}
        rows = [
            dataclasses.replace(row, **used[row.path].fields) if row.path in used else row for row in rows
        ]
        notes = dict.fromkeys(
            [*(note for entry in used.values() for note in entry.notes), *self._latest_notes]
        )
        memory = self._largest_memory(used)
        memory = memory and _renamed(memory, shown)
        costs = Costs(self._device, tuple(self._peaks.values()), memory, notes=tuple(notes))
        if self._outside and (OUTSIDE,) not in used:
            fields = self._outside.fields
            costs = dataclasses.replace(costs, kernels=fields["kernels"], graphs=fields["measured"].graphs)
        return tuple(rows), peaks.with_given(costs, self.given_peaks)


def _dtypes_of_matmuls(calls: Mapping[RangePath, list[Account]]) -> set[str]:
    kernels = (kernel for accounts in calls.values() for each in accounts for kernel in each.kernels)
    return {dtype_of(work.dtypes) for work, _, _ in kernels if work.flops}


def _for_one_call(
    accounts: Sequence[Account], totals: Counter[str], is_a_step: bool, *, is_steady: bool, has_memory: bool
) -> dict[str, Any]:
    """The mean of the calls, and the highest of their peaks."""
    calls, host_time = len(accounts), Counter[str]()
    for account in accounts:
        for lines, time in account.host_time.items():
            host_time.update(dict.fromkeys(lines[:1], time))
    flops, moved = round(totals["flops"] / calls), round(totals["bytes"] / calls)
    graphs = _kernels((each for account in accounts for each in account.graphs), calls)
    slowest, host_ms = host_time.most_common(1), round(host_time.total() / calls / 1e6, 6)
    return {
        "flops": None if totals["unknown flops"] else flops,
        "bytes_moved": None if totals["unknown bytes"] else moved,
        "peak_bytes": max(each.peak for each in accounts) if has_memory else None,
        "kept_bytes": round(sum(each.kept for each in accounts) / calls) if has_memory else None,
        "kernels": _kernels((each for account in accounts for each in account.kernels), calls),
        "measured": Measured(
            flops, moved, graphs, is_steady, host_ms, slowest[0][0] if slowest else None, calls * is_a_step
        ),
    }


def _kernels(charges: Iterable[Charge], calls: int) -> tuple[Kernel, ...]:
    times, found = defaultdict(list), []
    for work, lines, time in charges:
        times[work, lines].append(time)
    for (work, lines), each in times.items():
        largest = sorted(range(len(work.shapes)), key=lambda index: -math.prod(work.shapes[index]))
        shown = sorted(largest[:MAX_SHAPES])
        tensors = tuple(work.shapes[index] for index in shown), tuple(work.dtypes[index] for index in shown)
        mean_ms = None if None in each else sum(filter(None, each)) / len(each) / 1e6
        one = Kernel(
            work.name, work.ops, *tensors, work.device, 1, work.flops, work.bytes_moved, mean_ms, lines
        )
        found.append(dataclasses.replace(one, is_compiled=work.is_compiled).times(len(each) / calls))
    return tuple(found)


def _renamed(memory: Memory, shown: Callable[[RangePath], RangePath]) -> Memory:
    def renamed(held: Held) -> Held:
        return dataclasses.replace(held, path=shown(held.path))

    holders, levels = (tuple(map(renamed, each)) for each in (memory.holders, memory.levels))
    return Memory(memory.before, renamed(memory.peak), holders, levels)


collected = Collected()
