"""How far a line of the table is from the hardware's limits, and how much of its time could be gained."""

import dataclasses
from collections import Counter
from typing import NamedTuple

from ..cost_records import BYTES, Costs, Kernel, dtype_of
from ..folding import Line

_LAUNCH_MS = 0.005
"""About what it takes to launch a kernel or an op. One whose work needs less is overhead."""


@dataclasses.dataclass
class Load:
    """The milliseconds of some kernels, over all calls."""

    compute: float = 0
    memory: float = 0
    """What their FLOPs, and their bytes, would take at the peak."""
    judged: float = 0
    unjudged: float = 0
    """What those that are no overhead took: the ones whose limits are known, and the others."""
    measured: float = 0
    """What the ranges took in the same calls, where the host's clock tells that."""

    def __add__(self, other: "Load") -> "Load":
        return Load(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def is_impossible(self, milliseconds: float) -> bool:
        """Whether the FLOPs of the measured calls cannot have been those of the timed ones."""
        return self.compute > 1.5 * milliseconds > 0

    def bound(self, milliseconds: float) -> str | None:
        if self.is_impossible(milliseconds):
            return None
        # The measured calls have more overhead than the steady ones, and a busy machine can slow either.
        if self.judged + self.unjudged < min(milliseconds, self.measured or milliseconds) / 2:
            return "overhead"
        return (
            None if self.unjudged >= self.judged else "compute" if self.compute >= self.memory else "memory"
        )

    def share(self, milliseconds: float) -> float | None:
        """Of the nearer limit. Data that fits in a cache moves faster than the peak, which is of memory."""
        if not (milliseconds and (self.compute or self.memory)) or self.bound(milliseconds) is None:
            return None
        return min(max(self.compute, self.memory) / milliseconds, 1)


class Gain(NamedTuple):
    milliseconds: float
    bound: str | None
    lines: tuple[str, ...]


class Limits:
    def __init__(self, costs: Costs) -> None:
        self._device = costs.device
        self._per_ms = {peak.kind: peak.per_second / 1e3 for peak in costs.peaks if peak.per_second > 0}
        self._loads: dict[int, Load] = {}

    def _at_the_peak(self, kernel: Kernel, dtype: str) -> tuple[float, float] | None:
        speed, bandwidth = self._per_ms.get(dtype) if kernel.flops else 1, self._per_ms.get(BYTES)
        if kernel.flops is None or kernel.bytes_moved is None or kernel.device != self._device:
            return None
        return (kernel.flops / speed, kernel.bytes_moved / bandwidth) if speed and bandwidth else None

    def _own_load(self, line: Line) -> Load:
        load = Load()
        for _, row in line.rows:
            if row.measured and self._device == "cpu":
                load.measured += row.measured.host_ms * row.count
            for kernel in row.kernels or ():
                least, time = self._at_the_peak(kernel, dtype_of(kernel.dtypes)), kernel.time_ms
                if least is None:
                    is_tiny = time is not None and time < _LAUNCH_MS * kernel.count
                    load.unjudged += 0 if is_tiny else float("inf") if time is None else time * row.count
                    continue
                load.compute += least[0] * row.count
                load.memory += least[1] * row.count
                if max(least) >= _LAUNCH_MS * kernel.count:
                    # With no time, a kernel may have taken all of the range's.
                    load.judged += (row.steady_ms or 0) if time is None else time * row.count
        return load

    def load(self, line: Line) -> Load:
        """With the lines inside it."""
        if id(line) not in self._loads:
            self._loads[id(line)] = sum(map(self.load, line.inside), self._own_load(line))
        return self._loads[id(line)]

    def _needed_ms(self, kernel: Kernel) -> float | None:
        """Only matmuls are needed, in float32 at most. Any other kernel could be fused into one, or go."""
        if kernel.flops == 0:
            return 0
        is_double = (dtype := dtype_of(kernel.dtypes)) == "float64"
        least = self._at_the_peak(kernel, "float32" if is_double else dtype)
        return kernel.time_ms if least is None else max(least[0], least[1] / (1 + is_double))

    def gain(self, line: Line) -> Gain | None:
        """Of its own time. None if nothing is known of that."""
        own, needed = line.own_ms, 0.0
        by_kernels, by_host = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        for _, row in line.rows:
            if row.measured is None or row.unsplit_count:
                return None
            for kernel in row.kernels or ():
                if (least := self._needed_ms(kernel)) is None:
                    return None
                needed += least * row.count
                taken = max(self._at_the_peak(kernel, dtype_of(kernel.dtypes)) or [0])
                by_kernels[kernel.lines] += ((kernel.time_ms or taken) - least) * row.count  # type: ignore[assignment]
            if row.measured.slowest_line:
                by_host[row.measured.slowest_line,] += row.self_ms  # type: ignore[assignment]
        bound = self._own_load(line).bound(own)
        worst = (by_host if bound == "overhead" else by_kernels).most_common(1)
        return Gain(max(own - needed, 0), bound, worst[0][0] if worst else ())
