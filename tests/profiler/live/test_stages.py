"""``StageTimer``."""

import copy

import pytest
import torch

from compat_nvtx.profiler.live import stages
from compat_nvtx.timing import StageTimer
from support import emitted
from support.events import START_END
from support.program_files import programs_beside

pytestmark = pytest.mark.modes("on", "off")
PROGRAMS = programs_beside(__file__)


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
    a, b = emitted.record(PROGRAMS / "overlapping_stages.py", on=False)
    assert (a.name, b.name, a.kind, a.color & 0xFFFFFF) == ("a", "b", START_END, 0xFF0000)
    assert a.start < b.start < a.end < b.end
