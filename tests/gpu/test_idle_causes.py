"""Causes of idle time that are planted in real jobs, on the simulated GPU."""

import re

import pytest

from compat_nvtx.cli import main
from compat_nvtx.profiler.timeline.opening import read_record
from support import processes
from support.auto_jobs import run_in
from support.program_files import copy_program, line_of, programs_beside

pytestmark = [pytest.mark.simulated, pytest.mark.modes("on"), pytest.mark.fresh]
JOB = programs_beside(__file__) / "plants_idle_time.py"


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    copy_program(JOB, folder := tmp_path_factory.mktemp("traces"))
    processes.run("job.py", cwd=folder)
    return folder


@pytest.fixture
def read(traces, capsys):
    def timeline_and_opening(name):
        (timeline,) = read_record(traces / f"{name}.json").timeline
        assert sum(each.ms for each in timeline.idle) == pytest.approx(timeline.idle_ms)
        assert main(["report", str(traces / f"{name}.json")]) == 0
        return timeline, capsys.readouterr().out.partition("\nrange ")[0]

    return timeline_and_opening


def test_a_slow_loader(read):
    timeline, opening = read("slow_loader")
    first = timeline.idle[0]
    assert (first.cause, first.path, first.source.text) == ("host", ("load",), "in load_batch")
    assert first.ms >= 49 and not timeline.syncs
    assert "the host is busy in load" in opening and line_of(JOB, "def load_batch") in opening


def test_item(read):
    timeline, opening = read("item")
    (sync,) = timeline.syncs
    assert (sync.op, sync.path, sync.count) == ("aten::item", ("metrics",), 1) and sync.idle_ms > 25
    assert "A sync (aten::item in metrics)" in opening and line_of(JOB, "def read_loss") in opening


def test_a_blocking_copy(read):
    timeline, opening = read("blocking_copy")
    (copy,) = (each for each in timeline.kernels if each.kind == "copy")
    assert copy.path == ("upload",) and timeline.copy_ms == pytest.approx(copy.ms, rel=0.01)
    assert timeline.copy_ms > timeline.compute_ms and "upload" in opening


def test_tiny_kernels(read):
    timeline, opening = read("tiny_kernels")
    launching = sum(each.ms for each in timeline.idle if (each.cause, each.path) == ("launches", ("model",)))
    assert timeline.kernel_count == 500 and launching > timeline.compute_ms
    assert "Fuse its 500 kernels" in opening


def test_a_busy_gpu_is_not_said_to_idle(read):
    timeline, opening = read("busy")
    assert timeline.compute_ms == pytest.approx(200, rel=0.01) and "Look first at the top kernels" in opening


@pytest.mark.parametrize("number", [1, 2])
def test_a_checkpointed_layer_gets_its_own_backward_work(traces, number):
    """It has two matmuls forward and four backward, and at most two that are made again."""
    rows = read_record(traces / "checkpointed.json").rows
    flops = sum(row.flops for row in rows if len(row.path) == 1 and row.path[0].startswith(f"layer{number}"))
    assert 6 <= flops / (2 * 256**3 * number**3) <= 8


def test_a_live_job_says_how_busy_the_gpu_is_and_its_syncs_are_gated(tmp_path, capsys):
    for syncs in "1", "2":
        (tmp_path / syncs).mkdir()
        record, report = run_in(tmp_path / syncs, JOB, "--costs", arguments=[syncs])
        assert 0 < record.costs.step.busy < 0.5 and re.search(r"The GPU is busy for \d+% of a step", report)
        assert f"Syncs a step: {syncs}." in report and line_of(JOB, "loss.item()") in report
    fewer, more = (str(tmp_path / syncs / "t.json") for syncs in "12")
    assert main(["compare", more, fewer, "--costs", "--fail-above", "5"]) == 0
    capsys.readouterr()
    assert main(["compare", fewer, more, "--costs", "--fail-above", "5"]) == 1
    assert "syncs" in capsys.readouterr().out
