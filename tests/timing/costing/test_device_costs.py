"""Costs on the mock device: Inductor's real CUDA wrapper, and a CPU's recording that passes for a GPU's."""

import importlib.util
import itertools
import types

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.internals import data_sheets, op_recorder
from compat_nvtx.timing.session import sessions
from support.counted import table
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
CUDA, MIB = torch.device("cuda"), 1 << 20


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(torch.profiler, "supported_activities", set)
    yield FakeCuda().stand_in(monkeypatch)
    sessions.current.reset()


class Changed:
    def __init__(self, original, **fields):
        vars(self).update(fields, _original=original)

    def __getattr__(self, name):
        return getattr(self._original, name)


def named(name):
    return types.SimpleNamespace(name=name)


class AsCuda:
    """Each tensor is on a GPU, with 100 MiB in use before. Each matmul and each neg launches 7 ms of work."""

    def __init__(self, results):
        self._numbers, self._kernels = itertools.count(10**6), []
        self._roots = list(map(self._moved, results.experimental_event_tree()))

    def experimental_event_tree(self):
        return self._roots

    def events(self):
        return self._kernels

    def _launch(self):
        number = next(self._numbers)
        fields = {
            "name": "a_kernel",
            "device_type": named("CUDA"),
            "correlation_id": number,
            "duration_ns": 7e6,
        }
        self._kernels.append(Changed(None, **{name: lambda each=each: each for name, each in fields.items()}))
        kind = named("Kineto")
        return Changed(
            None, tag=kind, typed=(kind, None), name="cudaLaunchKernel", children=[], correlation_id=number
        )

    def _moved(self, event):
        kind, fields = event.typed
        if kind.name == "Allocation":
            fields = Changed(fields, device=CUDA, total_allocated=100 * MIB + fields.alloc_size)
        elif kind.name == "TorchOp":
            inputs = [
                Changed(each, device=CUDA) if hasattr(each, "sizes") else each for each in fields.inputs
            ]
            fields = Changed(fields, inputs=inputs)
        if event.name == "aten::neg":  # as a kernel that an extension launches, with no op around it
            return self._launch()
        launches = [self._launch()] if event.name == "aten::mm" else []
        children = [*map(self._moved, event.children), *launches]
        return Changed(event, typed=(kind, fields), extra_fields=fields, children=children)


def test_a_devices_allocations_kernel_times_and_peaks(cuda, monkeypatch, measure):
    reader = op_recorder.Reader
    monkeypatch.setattr(op_recorder, "Reader", lambda results, **options: reader(AsCuda(results), **options))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Mock 100")
    monkeypatch.setattr(data_sheets, "peaks_of", {"Mock 100": {"bytes": 1e9}}.get)
    x = torch.ones(512, 512)

    def work():
        with R("product"):
            kept = x @ x @ x
        with R("extension"):
            return torch.neg(kept, out=kept)

    rows = measure(work)
    (kernel,) = (product := rows["product"]).kernels
    assert (kernel.device, kernel.count, kernel.time_ms, kernel.flops) == ("cuda", 2, 14, 4 * 512**3)
    assert (product.peak_bytes, product.kept_bytes, product.bytes_moved) == (2 * MIB, MIB, 6 * MIB)
    assert [(each.name, each.time_ms, each.flops) for each in rows["extension"].kernels] == [
        ("a_kernel", 7, None)
    ]
    text = table()
    assert "data sheet of the Mock 100: 1 GB/s" in text and "No peak is known for float32" in text
    assert "Peak of memory: 102 MiB on cuda, in product" in text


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
