"""What only a CUDA device can show: ``python -m pytest -m gpu``."""

import gc

import pytest
import torch
from torch.testing import assert_close

from compat_nvtx import NVTXRangeDecorator as R
from support import nsys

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
