"""Track the bytes of tensor memory in use on each device (its "level") through every allocation and free."""

import bisect
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...kinds import RangePath
from ..record.costs import Held, Memory, Part
from .marks import OTHER, Freed
from .op_events import Allocated
from .reader import kind_of

MAX_LEVELS = 200


class _Change(NamedTuple):
    time: int
    address: int | None
    block: Held
    level: int
    """This is the device's memory in use after the change."""
    freed_kind: str | None = None


class _DeviceLevels:
    def __init__(self, older: Mapping[str, int], *, counts_itself: bool, uncounted: int = 0) -> None:
        """With ``counts_itself``, sum the blocks. Otherwise use the allocator's total plus ``uncounted``."""
        self._uncounted = uncounted
        self._older, self._counts_itself = older, counts_itself
        self._level = self._before = sum(older.values())
        self._has_reported = False
        self._live: set[int] = set()
        self._changes: list[_Change] = []

    def add(self, block: Allocated, held: Held) -> int:
        if block.device == "cpu" and not block.in_all and (block.size > 0 or block.address not in self._live):
            return 0  # shared memory, which comes when a worker has a batch ready
        if self._counts_itself:
            # For a block from before this recording, the CPU's profiler reports nothing, or a stale size.
            if block.size < 0 and block.address not in self._live:
                return 0
            self._level += block.size
        else:
            if not self._has_reported:
                self._before, self._has_reported = block.in_all + self._uncounted - block.size, True
            self._level = block.in_all + self._uncounted
        (self._live.add if block.size > 0 else self._live.discard)(block.address)
        self._changes.append(_Change(block.start, block.address, held, self._level))
        return block.size

    def free_older(self, freed: Freed, path: RangePath, time: int) -> int:
        size = -freed.size if self._counts_itself else 0
        self._level += size
        # Before the allocator has reported, the level is not known.
        level = self._level if self._counts_itself or self._has_reported else 0
        self._changes.append(_Change(time, None, Held(path, -freed.size), max(level, 0), freed.kind))
        return size

    def memory(self) -> Memory | None:
        if not self._changes:
            return None
        top = max(range(len(self._changes)), key=lambda index: self._changes[index].level)
        change, so_far = self._changes[top], self._changes[: top + 1]
        older = Counter(self._older)
        for each in so_far:
            if each.freed_kind is not None:
                older[each.freed_kind] += each.block.size
        return Memory(
            before=self._before,
            peak=dataclasses.replace(change.block, size=max(change.level, self._before)),
            holders=_holders(so_far),
            levels=tuple(self._over_time()),
            span_ms=(self._changes[-1].time - self._changes[0].time) / 1e6,
            after=self._level,
            outliving=self._outliving(),
            older=tuple(Part(kind, size) for kind, size in older.most_common() if size > 0 and kind != OTHER),
        )

    def _outliving(self) -> tuple[Held, ...]:
        """Return the memory that was allocated during the recording and is still held at its end.

        A block does not count if an older one of its size was freed, as for a new gradient, loss or batch.
        """
        live: dict[int, int] = {}
        older_frees = []
        for position, change in enumerate(self._changes):
            if change.address is None:
                if self._counts_itself:
                    older_frees.append(position)
            elif change.block.size > 0:
                live[change.address] = position
            elif live.pop(change.address, None) is None:
                older_frees.append(position)
        by_size = defaultdict[int, list[int]](list)
        for position in sorted(live.values()):
            by_size[self._changes[position].block.size].append(position)
        for position in older_frees:
            _remove_the_nearest(by_size[-self._changes[position].block.size], position)
        return _holders([self._changes[position] for positions in by_size.values() for position in positions])

    def _over_time(self) -> Iterator[Held]:
        """Yield the peak in each of ``MAX_LEVELS`` intervals. One with no change keeps the last level."""
        times = [change.time for change in self._changes]
        start, span = min(times), max(times) - min(times) + 1
        parts = defaultdict(list)
        for change in self._changes:
            parts[(change.time - start) * MAX_LEVELS // span].append(change)
        last = self._changes[0]
        for part in range(MAX_LEVELS):
            changes = parts[part] or [last]
            highest, last = max(changes, key=lambda change: change.level), changes[-1]
            yield Held(highest.block.path, highest.level)


def _remove_the_nearest(ordered: list[int], position: int) -> None:
    after = bisect.bisect(ordered, position)
    neighbours = [index for index in (after - 1, after) if 0 <= index < len(ordered)]
    if neighbours:
        del ordered[min(neighbours, key=lambda index: abs(ordered[index] - position))]


def _holders(changes: list[_Change]) -> tuple[Held, ...]:
    """Return the memory still held after these changes, by range, with the line that allocated the most."""
    by_path = defaultdict[RangePath, Counter[tuple[str | None, str | None]]](Counter)
    for block in {change.address: change.block for change in changes}.values():
        if block.size > 0:
            by_path[block.path][block.line, block.caller] += block.size
    found = (Held(path, lines.total(), *lines.most_common(1)[0][0]) for path, lines in by_path.items())
    return tuple(sorted(found, key=lambda each: -each.size))


class Levels:
    """The memory in use on each device during one recording or trace.

    ``CostLedger`` feeds it each allocation and free. ``memory`` then returns the peak and what held it.
    """

    def __init__(
        self, older: Mapping[str, Mapping[str, int]] | None = None, uncounted_on_cpu: int | None = None
    ) -> None:
        """Start from ``older``, each device's existing bytes by category. That is None for a trace file.

        ``uncounted_on_cpu`` is the bytes that the CPU allocator's total misses, or None if it keeps no total.
        """
        self._older, self._uncounted_on_cpu = older, uncounted_on_cpu or 0
        self.counts_cpu_itself = older is not None and uncounted_on_cpu is None
        self._devices: dict[str, _DeviceLevels] = {}

    def _of(self, device: str) -> _DeviceLevels:
        if device not in self._devices:
            self._devices[device] = _DeviceLevels(
                (self._older or {}).get(device, {}),
                counts_itself=device == "cpu" and self.counts_cpu_itself,
                uncounted=self._uncounted_on_cpu if device == "cpu" else 0,
            )
        return self._devices[device]

    def add(self, block: Allocated, held: Held) -> int:
        """Record an allocation or a free, and return the change in bytes."""
        return self._of(block.device).add(block, held)

    def free_older(self, freed: Freed, path: RangePath, time: int) -> int:
        """Record that a tensor from before the recording was freed, and return the change in bytes."""
        return self._of(freed.device).free_older(freed, path, time)

    def kinds(self) -> set[str]:
        return set(map(kind_of, self._devices))

    def _memories(self, kind: str) -> dict[str, Memory]:
        """Return the memory of each device of this type, highest peak first."""
        found = {name: levels.memory() for name, levels in self._devices.items() if kind_of(name) == kind}
        known = [(name, memory) for name, memory in found.items() if memory]
        return dict(sorted(known, key=lambda pair: -pair[1].peak.size))

    def memory(self, kind: str) -> Memory | None:
        """Return the memory of the device of this type with the highest peak, with the others' peaks."""
        memories = self._memories(kind)
        if len(memories) < 2:
            return next(iter(memories.values()), None)
        fullest, *others = memories
        peaks = tuple(Part(name, memories[name].peak.size) for name in others)
        return dataclasses.replace(memories[fullest], device=fullest, other_devices=peaks)
