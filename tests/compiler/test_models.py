"""Pretrained models with ``annotate_modules``."""

import pytest
import torch
from torch.testing import assert_close

import compat_nvtx
from support import emitted, hub
from support.fusion import compile_and_watch
from support.observe import ops
from support.program_files import programs_beside
from support.versions import inner_ranges

pytestmark = [
    pytest.mark.models,
    pytest.mark.skipif(compat_nvtx.IMPLEMENTATION != "live", reason="needs ranges to be on"),
    inner_ranges,
]
PROGRAMS = programs_beside(__file__)


@pytest.mark.parametrize("name", hub.NAMES)
@torch.no_grad()
def test_the_same_graph_and_the_ranges_of_an_eager_run(name, pushed):
    model, x = hub.load(name)
    graphs = []

    def compiled_call():
        torch._dynamo.reset()
        backend = lambda module, inputs: graphs.append(ops(module)) or module  # noqa: E731
        return torch.compile(model, backend=backend, fullgraph=True)(x)[0]

    bare = compiled_call()
    with compat_nvtx.annotate_modules(model, include=[torch.nn.Linear, torch.nn.Conv2d, "h.*.c_*"]):
        model(x)
        eager = pushed.copy()
        pushed.clear()
        assert_close(compiled_call(), bare, rtol=0, atol=0)
    assert graphs[0] == graphs[1]
    assert pushed == eager and len(eager) >= 24


def test_distilgpt2_trains_with_the_same_fusion_and_gradients():
    def build():
        return hub.load("distilgpt2", n_layer=1)

    twin, seen = (
        compile_and_watch(build, annotate=annotate, train=True, forward=lambda model, x: model(x)[0])
        for annotate in (False, True)
    )
    assert seen.fused == twin.fused
    assert_close(seen.results, twin.results, rtol=0, atol=0)


@pytest.mark.emits
def test_every_matmul_of_distilgpt2_is_in_its_module():
    found = [
        event.path for event in emitted.record(PROGRAMS / "marks_each_matmul.py") if event.name == "addmm"
    ]
    assert found == [
        (f"h.{i}", f"h.{i}.{part}", f"h.{i}.{part}.{layer}", "addmm")
        for i in range(6)
        for part, layer in (("attn", "c_attn"), ("attn", "c_proj"), ("mlp", "c_fc"), ("mlp", "c_proj"))
    ]
