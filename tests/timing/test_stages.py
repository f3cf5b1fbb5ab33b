"""``StageTimer``."""

import copy

import pytest
import torch

from compat_nvtx.timing import StageTimer, stages
from support import emitted, processes
from support.events import START_END
from support.fake_cuda import END_OF_CAPTURE, FakeCuda

pytestmark = pytest.mark.modes("on", "off")


def test_overlapping_and_unused_stages(capsys, monkeypatch):
    monkeypatch.setattr(stages, "perf_counter_ns", iter([0, 1_000_000, 11_000_000, 21_000_000]).__next__)
    timer = StageTimer(["load", "run", "save"])
    timer.start_profile("load", color="red")
    with pytest.raises(KeyError), timer.stage("run"):
        timer.stop_profile("load")
        raise KeyError
    load, run = timer.report()
    assert (load.total_ms, run.total_ms) == (11, 20)
    timer.print_latency()
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["load", "1"],
        ["run", "1"],
        ["save", "unused"],
    ]
    assert copy.deepcopy(timer).report() == []


def test_mistakes_are_named(warned):
    timer = StageTimer(["load"])
    with pytest.raises(RuntimeError, match="'load' was not started"):
        timer.stop_profile("load")
    with pytest.raises(ValueError, match="no stage 'laod'; the stages are 'load'"):
        timer.start_profile("laod")
    with pytest.raises(TypeError, match="list of names"):
        StageTimer("load")
    timer.start_profile("load")
    with timer.stage("load"):
        pass
    assert timer.report()[0].count == 1 and "started again" in warned()[0]


def test_device_time(monkeypatch):
    cuda, timer = FakeCuda().stand_in(monkeypatch), StageTimer(["a", "b"])
    cuda.launch(0)
    timer.start_profile("a")
    cuda.launch(3)
    timer.start_profile("b")
    cuda.launch(4)
    timer.stop_profile("a")
    timer.stop_profile("b")
    assert cuda.waits == 0
    assert [(row.total_ms, row.clock) for row in timer.report()] == [(7, "cuda"), (4, "cuda")]


def test_the_timer_never_enters_a_graph(warned):
    timer = StageTimer(["outside", "inside"])

    def model(x):
        timer.start_profile("inside")
        timer.stop_profile("inside")
        with timer.stage("inside"):
            return x.sin()

    with timer.stage("outside"):
        torch.compile(model, backend="eager", fullgraph=True)(torch.ones(1))
    assert [row.path for row in timer.report()] == [("outside",)] and "inside compiled code" in warned()[0]


@pytest.mark.emits
@pytest.mark.fresh
@pytest.mark.modes("on")
def test_stages_are_emitted_with_the_switch_off():
    code = """if True:
        from compat_nvtx.timing import StageTimer
        timer = StageTimer(["a", "b"])
        timer.start_profile("a", color="red"), timer.start_profile("b")
        timer.stop_profile("a"), timer.stop_profile("b")
    """
    a, b = emitted.record("-c", code, on=False)
    assert (a.name, b.name, a.kind, a.color & 0xFFFFFF) == ("a", "b", START_END, 0xFF0000)
    assert a.start < b.start < a.end < b.end


@pytest.mark.fresh
@pytest.mark.modes("on")
def test_while_off_it_patches_only_the_capture_of_cuda_graphs_and_only_on_cuda():
    code = """
        import pytest
        from compat_nvtx.internals.patches import installed
        from compat_nvtx.timing import StageTimer
        from support.fake_cuda import FakeCuda

        for _ in range(2):
            with StageTimer(["a"]).stage("a"):
                print(*(patch.target.partition(":")[2] for patch in installed()))
            FakeCuda().stand_in(pytest.MonkeyPatch())
    """
    assert (
        processes.python(code, on=False).stdout == f"\nCUDAGraph.capture_begin CUDAGraph.{END_OF_CAPTURE}\n"
    )
