"""How much memory tensors hold, from allocation to allocation."""

import gc
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import torch

from ...internals.op_events import Allocated
from ...kinds import RangePath
from ...record.costs import Held, Memory
from ...signals import reraise_from_handler

MAX_LEVELS = 200


def watch_older_tensors(callback_for: Callable[[int], Callable[[Any], object]]) -> tuple[int, list[object]]:
    """The size of the CPU's tensors, and weak references that each have ``callback_for(size)``."""
    if gc.isenabled():
        gc.collect()  # or the figures would depend on when Python last did
    storages = {}
    for tensor in filter(_is_a_plain_tensor, gc.get_objects()):
        try:
            for each in (tensor, tensor.grad if tensor.is_leaf else None):
                if _is_a_plain_tensor(each) and each.is_cpu:
                    storage = each.untyped_storage()
                    storages[id(storage)] = storage
        except RuntimeError as error:  # it is undefined, or has no storage, as under vmap
            reraise_from_handler(error)
    # One that cannot be resized only borrows its memory, as from NumPy.
    owned = [each for each in storages.values() if each.resizable()]
    watchers: list[object] = [weakref.ref(each, callback_for(each.nbytes())) for each in owned]
    return sum(each.nbytes() for each in storages.values()), watchers


def _is_a_plain_tensor(value: object) -> TypeGuard[torch.Tensor]:
    return type(value) is torch.Tensor or type(value) is torch.nn.Parameter


class Levels:
    """The memory of one kind of device, above the level at which the recording began."""

    def __init__(self, device: str, on_cpu_before: int) -> None:
        self.device, self.level = device, 0
        self._before = on_cpu_before if device == "cpu" else None
        self._live: set[int] = set()
        self._changes: list[tuple[int | None, Held]] = []
        self._times: list[int] = []

    def add(self, block: Allocated, path: RangePath, line: str | None) -> None:
        # For a block from before this recording, the CPU's profiler reports nothing, or a stale size.
        is_stale = block.size < 0 and block.device == "cpu" and block.address not in self._live
        if block.device == self.device and not is_stale:
            if self._before is None:
                self._before = block.in_all - block.size
            (self._live.add if block.size > 0 else self._live.discard)(block.address)
            self._change(block.address, Held(path, block.size, line), block.time)

    def free_older(self, size: int, path: RangePath, time: int) -> None:
        if self.device == "cpu":
            self._change(None, Held(path, -size), time)

    def _change(self, address: int | None, change: Held, time: int) -> None:
        self._times.append(time)
        self.level += change.size
        self._changes.append((address, change))

    def memory(self) -> Memory | None:
        if not self._changes:
            return None
        level, levels = self._before or 0, []
        for _, change in self._changes:
            level += change.size
            levels.append(Held(change.path, level, change.line))
        top = max(range(len(levels)), key=lambda index: levels[index].size)
        return Memory(self._before or 0, levels[top], self._holders(top), tuple(self._over_time(levels)))

    def _over_time(self, levels: list[Held]) -> Iterator[Held]:
        """The highest level in each part of the time. One in which nothing changes keeps the last level."""
        start, span = min(self._times), max(self._times) - min(self._times) + 1
        parts = defaultdict(list)
        for time, level in zip(self._times, levels, strict=True):
            parts[(time - start) * MAX_LEVELS // span].append(level)
        last = levels[0]
        for part in range(MAX_LEVELS):
            highest, last = (
                max(parts[part] or [last], key=lambda each: each.size),
                (parts[part] or [last])[-1],
            )
            yield Held(highest.path, highest.size)

    def _holders(self, moment: int) -> tuple[Held, ...]:
        """Each has the line that has allocated the most of it."""
        by_path = defaultdict[RangePath, Counter[str | None]](Counter)
        for block in dict(self._changes[: moment + 1]).values():
            if block.size > 0:
                by_path[block.path][block.line] += block.size
        found = (Held(path, lines.total(), lines.most_common(1)[0][0]) for path, lines in by_path.items())
        return tuple(sorted(found, key=lambda each: -each.size))
