"""When a CPU's gauge asks for a census, with stand-ins for the allocator's count and for the census."""

from collections import Counter
from types import SimpleNamespace

import pytest

from compat_nvtx.profiler.live.costs import cpu_gauge, gauges
from compat_nvtx.profiler.record.costs import Held, Memory

pytestmark = pytest.mark.modes("on")
MIB = 1 << 20


class Process:
    def __init__(self):
        self.tensors, self.other_memory, self.censuses = 100 * MIB, 500 * MIB, 0
        self.gauge = cpu_gauge.CpuGauge()

    def census(self):
        self.censuses += 1
        return SimpleNamespace(sizes={"cpu": Counter(all=self.tensors)})

    def read(self):
        reading = self.gauge.read()
        return self.gauge.confirmed(reading).tensors if self.gauge.doubts(reading) else reading.tensors


@pytest.fixture
def process(monkeypatch):
    process = Process()
    monkeypatch.setattr(gauges, "of_cpu", lambda: process.tensors + process.other_memory)
    monkeypatch.setattr(cpu_gauge, "Census", process.census)
    monkeypatch.setattr(cpu_gauge, "time", SimpleNamespace(monotonic=lambda: 0))
    peak = Held((), process.tensors)
    process.gauge.after_recording(Memory(before=peak.size, peak=peak, holders=(), levels=(), after=peak.size))
    return process


def test_a_short_high_is_seen_while_other_memory_leaks_and_censuses_are_few(process):
    for _ in range(1000):
        process.other_memory += 8 * MIB
        assert process.read() < 105 * MIB
    assert process.censuses < 105
    process.tensors = 160 * MIB
    assert process.read() == 160 * MIB
