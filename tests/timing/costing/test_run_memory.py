"""The gauge of a GPU's memory, with a stand-in for the statistics of CUDA's allocator."""

import pytest
import torch

from compat_nvtx.internals import gauges
from compat_nvtx.record.costs import Held, Memory
from compat_nvtx.timing.costing.memory_history import MAX_PERIODS
from compat_nvtx.timing.costing.run_memory import RunMemory
from compat_nvtx.timing.disturbances import Disturbances

pytestmark = pytest.mark.modes("on")
MIB = 1 << 20
FORWARD = Held(("forward",), 50 * MIB, "job.py:3")
RECORDED = Memory(before=100 * MIB, peak=Held(("forward",), 150 * MIB), holders=(FORWARD,), levels=(), step=2)


class Job:
    def __init__(self):
        self.allocated = {"current": 100 * MIB, "peak": 100 * MIB}
        self.memory = RunMemory(Disturbances())

    def run(self, step, path, needs, keeps=0):
        self.memory.before_range(step)
        self.allocated["peak"] = max(self.allocated["peak"], self.allocated["current"] + needs)
        self.allocated["current"] += keeps
        self.memory.after_range(step, path)


@pytest.fixture
def job(monkeypatch):
    job = Job()
    monkeypatch.setattr(gauges, "devices_with_a_context", lambda: [0])
    monkeypatch.setattr(
        torch.cuda, "memory_stats_as_nested_dict", lambda _: {"allocated_bytes": {"all": job.allocated}}
    )
    return job


def test_a_peak_between_two_readings_is_exact_and_outlasts_a_reset(job):
    for step in range(10):
        job.memory.before_step(step)
        job.allocated["peak"] = job.allocated["current"]  # as a script does that logs each step's peak
        job.run(step, ("forward",), 50 * MIB)
        if step == 6:
            job.run(step, ("evaluation",), 300 * MIB)
    memory = job.memory.of_the_job(RECORDED, RECORDED, {})
    assert (memory.peak, memory.step, memory.margin) == (Held(("evaluation",), 400 * MIB), 6, 0)
    assert (memory.holders, memory.growth) == ((), None)
    assert [level.highest // MIB for level in memory.over_the_run] == [150] * 6 + [400] + [150] * 3


def test_a_peak_from_before_a_range_is_not_that_ranges(job):
    job.allocated["peak"] = 900 * MIB
    job.run(0, ("forward",), 50 * MIB)
    assert job.memory.of_the_job(RECORDED, RECORDED, {}).peak == Held((), 900 * MIB)


def test_a_long_leak_has_its_size_and_few_levels(job):
    for step in range(3000):
        job.memory.before_step(step)
        job.run(step, ("forward",), 50 * MIB, keeps=4096)
    memory = job.memory.of_the_job(RECORDED, RECORDED, {})
    assert memory.growth.held.size == 4096 and memory.peak.size == 150 * MIB + 2999 * 4096
    assert len(memory.over_the_run) <= MAX_PERIODS
