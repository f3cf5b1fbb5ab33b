"""``StageTimer``."""

import copy
import time

import pytest
import torch

from compat_nvtx.timing import StageTimer
from support import nsys
from support.fake_cuda import FakeCuda


def test_overlapping_and_unused_stages(capsys):
    timer = StageTimer(["load", "run", "save"])
    timer.start_profile("load", color="red")
    with pytest.raises(KeyError), timer.stage("run"):
        time.sleep(0.01)
        timer.stop_profile("load")
        time.sleep(0.01)
        raise KeyError
    load, run = timer.report()
    assert load.total_ms >= 10 and run.total_ms >= 20
    timer.print_latency()
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["load", "1"],
        ["run", "1"],
        ["save", "unused"],
    ]
    assert copy.deepcopy(timer).report() == []


def test_mistakes_are_named():
    timer = StageTimer(["load"])
    with pytest.raises(RuntimeError, match="'load' was not started"):
        timer.stop_profile("load")
    with pytest.raises(ValueError, match="no stage 'laod'; the stages are 'load'"):
        timer.start_profile("laod")
    with pytest.raises(TypeError, match="list of names"):
        StageTimer("load")
    timer.start_profile("load")
    with pytest.warns(RuntimeWarning, match="started again"), timer.stage("load"):
        pass
    assert timer.report()[0].count == 1


def test_device_time(monkeypatch):
    cuda, timer = FakeCuda().stand_in(monkeypatch), StageTimer(["a", "b"])
    timer.start_profile("a")
    cuda.launch(3)
    timer.start_profile("b")
    cuda.launch(4)
    timer.stop_profile("a")
    timer.stop_profile("b")
    assert cuda.waits == 0
    assert [(row.total_ms, row.clock) for row in timer.report()] == [(7, "cuda"), (4, "cuda")]


def test_the_timer_never_enters_a_graph():
    timer = StageTimer(["outside", "inside"])

    def model(x):
        timer.start_profile("inside")
        timer.stop_profile("inside")
        with timer.stage("inside"):
            return x.sin()

    with pytest.warns(RuntimeWarning, match="inside compiled code"), timer.stage("outside"):
        torch.compile(model, backend="eager", fullgraph=True)(torch.ones(1))
    assert [row.path for row in timer.report()] == [("outside",)]


@pytest.mark.nsys
@pytest.mark.fresh
def test_stages_are_emitted_with_the_switch_off():
    code = """if True:
        from compat_nvtx.timing import StageTimer
        timer = StageTimer(["a", "b"])
        timer.start_profile("a", color="red"), timer.start_profile("b")
        timer.stop_profile("a"), timer.stop_profile("b")
    """
    a, b = nsys.record("-c", code, on=False)
    assert (a.name, b.name, a.kind, a.color & 0xFFFFFF) == ("a", "b", nsys.START_END, 0xFF0000)
    assert a.start < b.start < a.end < b.end
