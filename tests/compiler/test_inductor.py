"""Inductor fuses an annotated model as it does the twin, and every way of running it stays right."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator as R
from support import processes
from support.fusion import compile_and_watch
from support.program_files import programs_beside
from support.versions import inner_ranges

pytestmark = [
    pytest.mark.skipif(compat_nvtx.IMPLEMENTATION != "live", reason="needs ranges to be on"),
    inner_ranges,
]
PROGRAMS = programs_beside(__file__)


def test_the_same_fusion_outputs_and_gradients():
    def build():
        return nn.TransformerEncoderLayer(32, 4, 64, dropout=0.1, batch_first=True), torch.randn(2, 8, 32)

    twin = compile_and_watch(build, annotate=False, train=True)
    seen = compile_and_watch(build, annotate=True, train=True)
    assert seen.fused == twin.fused and any(len(names) > 1 for names, _ in twin.fused)
    assert_close(seen.results, twin.results, rtol=0, atol=0)


def test_attention_written_by_hand_is_in_its_range_after_the_rewrite(pushed):
    def model(q, k, v):
        with R("attention"):
            x = torch.matmul(q, k.transpose(-2, -1)).div(2.0).softmax(dim=-1).matmul(v)
        with R("next"):
            return x.flatten(0, 2) @ q[0, 0]

    torch._dynamo.reset()
    counters = torch._dynamo.utils.counters["inductor"]
    before = counters["fuse_attention"]
    with torch._inductor.config.patch(fx_graph_cache=False):
        torch.compile(model, fullgraph=True)(*torch.randn(3, 2, 2, 4, 4).unbind())
    assert counters["fuse_attention"] == before + 1 and pushed == ["attention", "next"]


def test_a_frozen_convolution_keeps_the_relu_that_it_absorbed(pushed):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU()).eval()
    torch._dynamo.reset()
    with compat_nvtx.annotate_modules(model), torch.no_grad(), torch._inductor.config.patch(freezing=True):
        x = torch.randn(1, 3, 8, 8)
        output = torch.compile(model, fullgraph=True)(x)
        assert pushed == ["0", "2"]
        assert_close(output, model(x))


class Small(nn.Module):
    def forward(self, x):
        with R("range"):
            return x.sin() + 1


def test_an_exported_program_loads_without_this_package(tmp_path):
    for strict in (True, False):
        torch.export.save(
            torch.export.export(Small(), (torch.ones(2),), strict=strict), tmp_path / f"{strict}.pt2"
        )
    assert processes.run(PROGRAMS / "loads_exported_programs.py", cwd=tmp_path).stdout.split() == [
        "2.0",
        "2.0",
    ]
