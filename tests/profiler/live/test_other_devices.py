"""Devices that ranges do not wait for, and backward passes on a thread of autograd's."""

import io
import re
import threading

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import bench, cli, timing
from support.autograd_threads import backward_on_autograds_thread
from support.counted import compiled, take_counts
from support.versions import inner_ranges

timed = pytest.mark.modes("timed")


def printed():
    timing.print_report(file=(text := io.StringIO()))
    return text.getvalue()


@pytest.fixture
def xpu(monkeypatch):
    """The devices that were waited for."""
    waited = []
    monkeypatch.setattr(torch.xpu, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.xpu, "device_count", lambda: 2)
    monkeypatch.setattr(torch.xpu, "synchronize", waited.append)
    return waited


def test_bench_waits_for_each_xpu(xpu):
    bench.time_func(lambda: xpu.append("call"), 0, 1)
    assert xpu == [0, 1, "call", 0, 1]


@timed
@pytest.mark.parametrize("device", [None, "XPU", "MPS"])
def test_each_table_says_that_it_has_only_the_launches_on_another_device(
    device, request, monkeypatch, tmp_path, capsys
):
    device == "XPU" and request.getfixturevalue("xpu")
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: device == "MPS")
    with R("range"), (timer := timing.StageTimer(["stage"])).stage("stage"):
        pass
    timer.print_latency(stages := io.StringIO())
    tables, files = [printed(), stages.getvalue(), str(timing.gather())], []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank)), monkeypatch.setenv("WORLD_SIZE", "2")
        files.append(str(timing.write_json(tmp_path / "t.json")))
    monkeypatch.undo()
    for shown in (files[:1], files):
        cli.main(["report", *shown])
        tables.append(capsys.readouterr().out)
    assert [re.findall(r"Work on (\w+) is timed only", each) for each in tables] == [
        [device] * bool(device)
    ] * 5


@timed
@inner_ranges
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_backward_lies_under_the_range_around_it(backend):
    threads = set()
    x = torch.eye(2, requires_grad=True)
    x.register_hook(R("hook")(lambda _: threads.add(threading.get_ident())))
    square = R("matmul")(lambda x: x @ x)
    model = compiled(lambda x: square(x), backend)
    for _ in range(3):
        loss = model(x).sum()
        with R("step"), R("backward"):
            backward_on_autograds_thread(loss)
    assert threads and threading.get_ident() not in threads
    inside = ["step", "step/backward", "step/backward/matmul (backward)", "step/backward/hook"]
    assert take_counts() == dict.fromkeys(["matmul", *inside], 3)


@timed
def test_each_threads_backward_pass_has_its_own_parent():
    both = threading.Barrier(2)

    def train(name):
        x = torch.ones((), requires_grad=True)
        x.register_hook(lambda _: (both.wait(), R(f"hook {name}")(both.wait)(), None)[-1])
        with R(name):
            backward_on_autograds_thread(x * 2)

    threads = [threading.Thread(target=train, args=(name,)) for name in "ab"]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert take_counts() == {"a": 1, "a/hook a": 1, "b": 1, "b/hook b": 1}
