"""What only a CUDA device can show: ``python -m pytest -m gpu``."""

import gc

import pytest
import torch
from torch.testing import assert_close

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.timing import StageTimer
from support import nsys, processes

pytestmark = pytest.mark.gpu

LAUNCHES = """
import torch
from compat_nvtx import NVTXRangeDecorator as R

@torch.compile(fullgraph=True)
def model(x):
    with R("first"):
        x = x.sin() @ x
    with R("second"):
        return x.cos() @ x

for _ in range(2):
    model(torch.ones(256, 256, device="cuda"))
torch.cuda.synchronize()
"""


@pytest.mark.nsys
def test_triton_kernels_are_launched_inside_their_ranges():
    with nsys.profile("-c", LAUNCHES, trace="nvtx,cuda") as database:
        ranges = nsys.read_events(database)[-2:]
        launches = database.execute(
            "SELECT value, launch.start FROM CUPTI_ACTIVITY_KIND_KERNEL kernel"
            " JOIN CUPTI_ACTIVITY_KIND_RUNTIME launch USING (correlationId)"
            " JOIN StringIds ON kernel.shortName = id WHERE value LIKE 'triton%'"
        ).fetchall()
    assert [event.name for event in ranges] == ["first", "second"]
    for event, op in zip(ranges, ("sin", "cos"), strict=True):
        inside = [name for name, start in launches if event.start <= start <= event.end]
        assert inside and all(op in name for name in inside)


def test_cuda_graphs_stay_correct():
    def model(x, step):
        with R("step {}", step):
            return (x @ x).sin()

    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    for step in range(6):
        x = torch.randn(32, 32, device="cuda")
        assert_close(compiled(x, step), (x @ x).sin(), rtol=1e-4, atol=1e-4)


def test_a_built_name_and_a_tensor_argument_during_capture():
    x, graph = torch.ones((), device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), R("".join(["built", " name"])), R("loss {}", x):
        y = x + 1
    gc.collect()
    x.fill_(2)
    graph.replay()
    assert y.item() == 3


TIMED = """
import time, torch
from compat_nvtx import NVTXRangeDecorator as R, timing

def model(x):
    with R("matmul"):
        return x @ x

x, compiled = torch.eye(8192, device="cuda"), torch.compile(model, fullgraph=True)
for call in (model, compiled):
    call(x), torch.cuda.synchronize(), timing.reset()
    began = time.perf_counter()
    for _ in range(20):
        call(x)
    assert not torch.cuda.current_stream().query(), "a range waited for the device"
    (row,) = timing.report()
    assert (row.count, row.clock) == (20, "cuda")
    assert 0.9 < row.total_ms / 1e3 / (time.perf_counter() - began) <= 1

model(x)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = model(x)
    timing.report()
graph.replay()
assert y[0, 0].item() == 1
"""


def test_device_time_without_waiting_and_during_capture():
    assert "1 calls were not timed" in processes.python(TIMED, COMPAT_NVTX_TIMING="1").stderr


def test_a_stage_is_timed_on_the_device():
    x, timer = torch.eye(4096, device="cuda"), StageTimer(["light", "heavy"])
    for stage, count in (("light", 2), ("heavy", 20)) * 2:
        with timer.stage(stage):
            for _ in range(count):
                x = x @ x
    light, heavy = timer.report()
    assert heavy.clock == "cuda" and heavy.mean_ms > 5 * light.mean_ms
