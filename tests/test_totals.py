"""The bookkeeping under timing: running totals, and CUDA events against a fake clock."""

import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compat_nvtx.listeners import device
from compat_nvtx.listeners.device import DeviceTimer
from compat_nvtx.listeners.tree import Tree
from support.fake_cuda import FakeCuda


@given(st.lists(st.integers(0, 10**12), min_size=2, max_size=30), st.integers(1, 40))
def test_sums_are_exact_and_quantiles_within_one_percent(pattern, repeats):
    tree, durations = Tree(), pattern * repeats
    totals = tree.child(tree.root, "a")
    for duration in durations:
        tree.add(totals, duration)
    ((found,), _), later = tree.summarise(), sorted(durations[1:])
    assert (found.count, found.total, found.first) == (len(durations), sum(durations), durations[0])
    assert found.median == pytest.approx(statistics.median(later), rel=0.01)
    assert found.p95 == pytest.approx(later[math.ceil(len(later) * 95 / 100) - 1], rel=0.01)


@pytest.mark.parametrize("calls_between", [1, 1000])
def test_pieces_are_one_call(calls_between):
    tree, pieces = Tree(), {}
    totals = tree.child(tree.root, "a")
    tree.add(totals, 1)
    tree.add(totals, 50, pieces=pieces)
    for _ in range(calls_between):
        tree.add(totals, 0)
    tree.add(totals, 7, pieces=pieces)
    ((found,), _) = tree.summarise()
    assert (found.count, found.total, found.first) == (calls_between + 2, 58, 1)


@pytest.fixture
def cuda():
    fake = FakeCuda()
    fake.results, fake.timer = [], DeviceTimer(fake, lambda: fake.capturing)

    def time_kernel(milliseconds=1):
        started = fake.timer.start()
        fake.launch(milliseconds)
        fake.timer.stop(started, fake.results.append)

    fake.time_kernel = time_kernel
    return fake


def test_events_are_pooled_for_each_device_and_never_waited_for(cuda):
    for number in range(5000):
        cuda.device = number % 2
        cuda.time_kernel(number)
        if number % 100 == 0:
            cuda.catch_up()
    assert cuda.waits == 0 and cuda.events_made < 4 * device.BATCH and 4000 < len(cuda.results) < 5000
    cuda.timer.resolve(wait=True)
    assert cuda.results == [number * 10**6 for number in range(5000)]


def test_a_stalled_stream_cannot_use_up_memory(cuda, monkeypatch):
    monkeypatch.setattr(device, "MAX_PENDING", 1000)
    for _ in range(5000):
        cuda.time_kernel()
    assert cuda.events_made <= 2 * (1000 + device.BATCH)


def test_nothing_touches_an_event_during_a_capture(cuda):
    cuda.time_kernel()
    straddling = cuda.timer.start()
    cuda.capturing = True
    cuda.timer.stop(straddling, cuda.results.append)
    cuda.time_kernel()
    cuda.timer.resolve(wait=True)
    cuda.capturing = False
    cuda.timer.resolve(wait=True)
    assert (cuda.results, cuda.timer.skipped) == ([10**6], 2)


def test_a_failing_device_does_not_fail_the_model(cuda, warned):
    cuda.current_stream = lambda: 1 / 0
    cuda.time_kernel()
    assert cuda.timer.skipped == 1 and "CUDA failed" in warned()[0]
