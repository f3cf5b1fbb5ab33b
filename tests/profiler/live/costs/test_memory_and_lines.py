"""What counts as held memory, which text a line has, and steps that are long or use other threads."""

import asyncio
import concurrent.futures
import gc
import importlib
import sys
import threading
import time

import numpy
import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.profiler.live.costs import recording
from compat_nvtx.profiler.live.session import sessions
from compat_nvtx.profiler.live.snapshot import snapshot
from compat_nvtx.profiler.ops.census import GRADIENTS, OPTIMIZER_STATE, OTHER, WEIGHTS, Census

pytestmark = pytest.mark.modes("timed")
MIB = 1 << 20


def added_by(make):
    gc.collect()
    before = Census().sizes["cpu"]
    kept = make()
    after = Census().sizes["cpu"]
    del kept
    return {kind: round(size / MIB, 1) for kind, size in (after - before).items() if size > MIB / 10}


def test_weights_gradients_and_state_are_told_apart():
    class Weight(torch.nn.Parameter):
        pass

    def trained():
        weight = Weight(torch.ones(512, 512))
        weight.sum().backward()
        optimizer = torch.optim.Adam([weight])
        optimizer.step()
        return optimizer

    assert added_by(trained) == {WEIGHTS: 1, GRADIENTS: 1, OPTIMIZER_STATE: 2}


@pytest.mark.filterwarnings("ignore")
def test_quantised_weights_count():
    layers = pytest.importorskip("torch.ao.nn.quantized.dynamic")
    assert added_by(lambda: layers.Linear(1024, 1024)) == {WEIGHTS: 1}


def test_frozen_tensors_count(monkeypatch):
    weight = torch.nn.Parameter(torch.ones(512, 512))
    monkeypatch.setitem(globals(), "WEIGHT", weight)
    before = Census().sizes["cpu"][WEIGHTS]
    gc.freeze()
    try:
        assert weight.nbytes <= Census().sizes["cpu"][WEIGHTS] <= before
    finally:
        gc.unfreeze()


def test_the_search_of_frozen_objects_leaves_asyncios_free_list_alone(monkeypatch):
    asked, get_referents = [], gc.get_referents
    asyncio.run(asyncio.sleep(0.001))

    def noting(*objects):
        asked.append(any(each is sys.modules["_asyncio"] for each in objects))
        return get_referents(*objects)

    monkeypatch.setattr(gc, "get_referents", noting)
    Census()  # so that it forgets what an earlier test has frozen
    gc.freeze()
    try:
        Census()
    finally:
        gc.unfreeze()
    assert asked and not any(asked)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which memory is a file's")
def test_views_count_once_and_a_mapped_file_not_at_all(tmp_path):
    array = numpy.ones(MIB, dtype="uint8")
    assert added_by(lambda: [torch.from_numpy(array[start:]) for start in range(8)]) == {OTHER: 1}
    assert (
        added_by(lambda: torch.from_numpy(numpy.memmap(tmp_path / "data", mode="w+", shape=64 * MIB))) == {}
    )


def test_a_line_has_the_text_that_ran_or_none(tmp_path, monkeypatch):
    def texts():
        timing.reset()
        with timing.costs(), R("work"):
            module.work(torch.ones(2, 2))
        return [each.text for each in snapshot(sessions.current).costs.sources if "edited.py" in each.line]

    (tmp_path / "edited.py").write_text("def work(x):\n    return x @ x\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited")
    assert texts() == ["return x @ x"]
    (tmp_path / "edited.py").write_text("def work(x):\n    return x.sin() + 100\n")
    assert texts() in ([""], ["return x @ x"])
    importlib.reload(module)
    assert texts() == ["return x.sin() + 100"]


def test_a_step_that_is_read_in_parts_has_the_same_costs(measure, monkeypatch):
    def work():
        with R("loop"):
            x = torch.ones(64, 64, requires_grad=True)
            for _ in range(3):
                y = x
                for _ in range(40):
                    y = (y @ x).tanh()
                y.sum().backward()

    def costs():
        row = measure(work)["loop"]
        return row.flops, row.bytes_moved, row.peak_bytes, row.kept_bytes

    whole = costs()
    monkeypatch.setattr(recording, "EVENTS_IN_A_PART", 50)
    monkeypatch.setattr(recording, "MAX_EVENTS_IN_A_PART", 100)
    assert costs() == whole and whole[0] == 3 * 120 * 2 * 64**3


def test_work_that_is_handed_to_a_thread_is_unknown(measure):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        row = measure(R("work")(lambda: pool.submit(torch.mm, torch.eye(2), torch.eye(2)).result()))["work"]
    assert row.flops is None and "(work on another thread)" in [each.name for each in row.kernels]


def test_a_recording_prints_nothing(measure, capfd):
    measure(R("work")(lambda: torch.ones(2)))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_census_leaves_another_threads_unfinished_tuple_alone(is_frozen):
    def slowly():
        for number in range(16):
            time.sleep(0.0005)
            yield number

    def build_tuples():
        while not done.is_set():
            tuple(slowly())

    done = threading.Event()
    if is_frozen:
        gc.freeze()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        building = pool.submit(build_tuples)
        try:
            for _ in range(5):
                time.sleep(0.003)
                Census()
        finally:
            done.set()
            gc.unfreeze()
        assert building.exception() is None
