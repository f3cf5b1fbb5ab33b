"""Decide whether a group of rows is bound by compute, memory or the host, and how near the limit it is."""

import dataclasses
import math
from collections import defaultdict
from typing import NamedTuple

from ..record.costs import BYTES, Costs, Kernel
from ..record.rows import Row
from .folding import Group, walk

_LAUNCH_MS = 0.005
"""This is roughly the time to launch a kernel or an op. One whose work needs less counts as overhead."""


class AtThePeak(NamedTuple):
    """These are the milliseconds that a kernel's FLOPs, and its bytes, would take at the peak rates."""

    compute: float
    memory: float


@dataclasses.dataclass
class Load:
    """This sums the ideal and the actual times of some kernels, in milliseconds over all calls."""

    compute: float = 0
    memory: float = 0
    """These two are the times that their FLOPs, and their bytes, would take at the peak rates."""
    judged: float = 0
    unjudged: float = 0
    """These two are the actual times of the kernels whose limits are known, and of the others. Both leave out
    kernels that are so small that they count as launch overhead.
    """
    transfer: float = 0
    communication: float = 0
    """These two are the times of copies over the bus, and of communication with other ranks."""
    measured: float = 0
    """This is the time that the ranges took in the profiled calls, where the host's clock shows it."""
    devices: frozenset[int | None] = frozenset()

    def __add__(self, other: "Load") -> "Load":
        return Load(
            compute=self.compute + other.compute,
            memory=self.memory + other.memory,
            judged=self.judged + other.judged,
            unjudged=self.unjudged + other.unjudged,
            transfer=self.transfer + other.transfer,
            communication=self.communication + other.communication,
            measured=self.measured + other.measured,
            devices=self.devices | other.devices,
        )

    def _on_each_device(self, milliseconds: float) -> float:
        return milliseconds / max(len(self.devices - {None}), 1)

    def is_impossible(self, milliseconds: float) -> bool:
        """Return whether the profiled FLOPs cannot fit in this time, so the timed calls did other work."""
        return self._on_each_device(self.compute) > 1.5 * milliseconds > 0

    def bound(self, milliseconds: float) -> str | None:
        """Return what bounds work that took this long, such as "compute" or "host", or None if unclear."""
        if self.is_impossible(milliseconds):
            return None
        # The measured calls have more overhead than the steady ones, and a busy machine can slow either.
        taken = min(milliseconds, self.measured or milliseconds)
        in_kernels = self.judged + self.unjudged
        if max(self.transfer, self.communication) > max(in_kernels, taken / 3):
            return "transfer" if self.transfer > self.communication else "communication"
        is_near_a_limit = self._on_each_device(max(self.compute, self.memory)) > milliseconds / 2 > 0
        if in_kernels < taken / 2 and not is_near_a_limit:
            return "host"
        if self.unjudged >= self.judged and (self.unjudged or not is_near_a_limit):
            return None
        return "compute" if self.compute >= self.memory else "memory"

    def share_of_limit(self, milliseconds: float) -> float | None:
        """Return the share of peak FLOP/s or bandwidth that was reached, whichever is higher.

        It is capped at 1, since data that fits in a cache moves faster than the memory's peak.
        """
        if not milliseconds or not (self.compute or self.memory):
            return None
        if self.bound(milliseconds) in (None, "transfer", "communication"):
            return None
        return min(self._on_each_device(max(self.compute, self.memory)) / milliseconds, 1)


def time_of(group: Group, *, is_own: bool = False) -> float:
    """Return the time to divide a group's costs by. Costs that are a sample need their own kernels' times."""
    if not any(row.measured and row.measured.is_estimate for row in group.rows):
        return group.own_ms if is_own else group.merged.steady_ms
    groups = [group] if is_own else walk([group])
    rows = [row for each in groups for row in each.rows]
    return sum((kernel.time_ms or 0) * row.count for row in rows for kernel in row.kernels or ())


def _holds_replays(group: Group) -> bool:
    """Return whether its time is mostly CUDA graph replays, while its kernels are only the warm-up's."""
    return any(row.unsplit_count for inner in group.inside for row in inner.rows)


class Limits:
    """This compares each group's kernels with the hardware's peak rates, as a roofline model does.

    ``CostFigures`` uses it for the columns "bound" and "of limit", and ``Advice`` for its remarks.
    """

    def __init__(self, costs: Costs) -> None:
        self._costs, self._device = costs, costs.device
        self._loads: dict[Group, Load] = {}

    def load(self, group: Group) -> Load:
        """Return the load of the group's kernels, including those of nested groups."""
        if group not in self._loads:
            self._loads[group] = sum(map(self.load, group.inside), self._own_load(group))
            if _holds_replays(group):
                self._loads[group].unjudged = math.inf
        return self._loads[group]

    def own_bound(self, group: Group) -> str | None:
        time = time_of(group, is_own=True)
        return self._own_load(group).bound(time) if time and not _holds_replays(group) else None

    def slowest_lines(self, group: Group, bound: str | None) -> tuple[str, ...]:
        """Return the lines at which the profiled call spent the most of the group's own time."""
        times = defaultdict[tuple[str, ...], float](float)
        for row in group.rows:
            if bound == "host" and row.measured and row.measured.slowest_line:
                times[(row.measured.slowest_line,)] += row.self_ms
            for kernel in () if bound == "host" else row.kernels or ():
                times[kernel.lines] += (kernel.time_ms or 0) * row.count
        return max(times, key=times.__getitem__, default=())

    def _at_the_peak(self, kernel: Kernel, dtype: str) -> AtThePeak | None:
        if kernel.flops is None or kernel.bytes_moved is None or kernel.device != self._device:
            return None
        bandwidth = self._costs.peak_rate(BYTES, kernel.device_index)
        rate = self._costs.peak_rate(dtype, kernel.device_index) if kernel.flops else math.inf
        if bandwidth is None or rate is None:
            return None
        return AtThePeak(kernel.flops / rate * 1e3, kernel.bytes_moved / bandwidth * 1e3)

    def _own_load(self, group: Group) -> Load:
        load = Load()
        for row in group.rows:
            if row.kind == "collective":
                load.communication += row.steady_ms
            elif row.measured and self._device == "cpu":
                load.measured += row.measured.host_ms * row.count
            for kernel in row.kernels or ():
                load += self._load_of(kernel, row)
        return load

    def _load_of(self, kernel: Kernel, row: Row) -> Load:
        if kernel.route == "transfer":
            return Load(transfer=(kernel.time_ms or 0) * row.count)
        if kernel.route == "communication":
            return Load(communication=(kernel.time_ms or 0) * row.count)
        least, launching = self._at_the_peak(kernel, kernel.kind_of_peak), _LAUNCH_MS * kernel.count
        if least is None:
            if kernel.time_ms is None:
                return Load(unjudged=math.inf)
            return Load(unjudged=kernel.time_ms * row.count) if kernel.time_ms >= launching else Load()
        load = Load(compute=least.compute * row.count, memory=least.memory * row.count)
        load.devices = frozenset([kernel.device_index])
        if max(least) >= launching:
            # With no time, a kernel may have taken all of the range's.
            load.judged = row.steady_ms if kernel.time_ms is None else kernel.time_ms * row.count
        return load
