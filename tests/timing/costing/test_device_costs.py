"""Costs on the mock device: Inductor's real CUDA wrapper."""

import importlib.util

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.timing.session import sessions
from support.fake_cuda import FakeCuda
from support.lines import texts_of
from support.mock_gpu import MockGpu
from support.versions import needs

pytestmark = [
    pytest.mark.modes("timed"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="tests/gpu has the real thing"),
]
on_the_mock = [
    pytest.mark.skipif(
        not (torch.version.cuda and importlib.util.find_spec("triton")), reason="needs a CUDA build of torch"
    ),
    needs("torch>=2.9", "the mock device does not fit earlier releases"),
]


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(torch.profiler, "supported_activities", set)
    yield FakeCuda().stand_in(monkeypatch)
    sessions.current.reset()


def generated(row):
    return [each for each in row.kernels if each.name.startswith("triton_")]


class TestTheRealWrapper:
    pytestmark = on_the_mock

    def test_a_template_with_an_epilogue(self, cuda, monkeypatch, measure):
        def model(x, weight):
            with R("product"):
                return (x @ weight).relu()

        options = {"max_autotune": True, "benchmark_epilogue_fusion": False}
        function = MockGpu(cuda, monkeypatch, winner="template").compile(model, **options)
        row = measure(function, torch.ones(128, 256), torch.ones(256, 64))["product"]
        (kernel,) = generated(row)
        assert (kernel.device, kernel.ops, kernel.time_ms) == ("cuda", ("aten::mm", "aten::relu"), None)
        assert (row.flops, kernel.bytes_moved) == (2 * 128 * 256 * 64, 4 * (128 * 256 + 256 * 64 + 128 * 64))
        assert texts_of(row) == ["return (x @ weight).relu()"]

    def test_foreach_kernels_and_split_reductions(self, cuda, monkeypatch, measure):
        def model(a, b, large):
            with R("foreach"):
                doubled = torch._foreach_mul([a, b], 2)
            with R("sum"):
                return doubled, large.sum()

        inputs = torch.ones(64, 64), torch.ones(64, 32), torch.ones(2048, 2048)
        rows = measure(MockGpu(cuda, monkeypatch).compile(model), *inputs)
        assert [each.bytes_moved for each in generated(rows["foreach"])] == [2 * 4 * 64 * 96]
        first, second = generated(rows["sum"])
        assert first.bytes_moved - (second.bytes_moved - 4) == 4 * 2048**2
