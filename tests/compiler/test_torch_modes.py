"""torch's rarer ways to compile give the eager run's paths and counts, or a warning and no wrong name."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import patch_nvtx
from support.counted import assert_as_eager, compiled, counts_of
from support.observe import assert_same, observe
from support.versions import inner_ranges, needs

pytestmark = [pytest.mark.modes("timed"), inner_ranges]
LEAF = (torch.eye(2, requires_grad=True),)
BACKENDS = pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
newest = needs("torch>=2.13", "earlier releases lack this mode")


def with_gradient(x):
    with R("step"):
        with R("a"):
            y = x @ x
        with R("b"), R("inner"):
            y = y @ y
        with R("gradient"):
            return y.detach(), torch.autograd.grad(y, x, x.detach())[0]


def without_sums(counts):
    """The compiler fuses the sums of gradients across ranges."""
    return {path: count for path, count in counts.items() if "mixed" not in path}


@newest
@BACKENDS
def test_a_backward_pass_inside_the_graph(backend):
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        found = counts_of(compiled(with_gradient, backend, fullgraph=True), LEAF)
    assert without_sums(found) == counts_of(with_gradient, LEAF)
    assert found["step/gradient/b (backward)/inner (backward)"] == 1


def test_a_backward_pass_under_make_fx():
    traced = make_fx(with_gradient)(*LEAF)
    with torch.no_grad():
        found = [counts_of(each, LEAF) for each in (traced, compiled(traced))]
    assert found == [counts_of(with_gradient, LEAF)] * 2


@newest
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_record_function_that_torch_captures(backend):
    def model(x):
        with R("outer"):
            for name in "ab":
                with torch.profiler.record_function(name):
                    x = x @ x
        return x

    with torch._dynamo.config.patch(capture_profiler_record_function=True):
        twin = observe(lambda: (model, [(torch.eye(2),)]), backend)
        with patch_nvtx(record_function=True):
            assert_same(observe(lambda: (model, [(torch.eye(2),)]), backend), twin)
            assert len(assert_as_eager(model, backend=backend, fullgraph=True)) == 3


@newest
def test_regional_inductor():
    from torch._dynamo.backends.common import aot_autograd
    from torch.fx.passes.regional_inductor import regional_inductor

    def model(x):
        with R("layer"):
            x = x @ x
            with torch.fx.traceback.annotate({"compile_with_inductor": 0}), R("region"):
                x = x @ x
            return x @ x

    assert_as_eager(model, backend=aot_autograd(fw_compiler=regional_inductor), fullgraph=True)


@newest
@BACKENDS
@pytest.mark.parametrize("way", ["region", "deduplication"])
def test_shared_code_never_shows_another_calls_name(way, backend, warned):
    def layer(x, name):
        with R(name):
            return (x @ x).sin().cos()

    def model(x):
        for name in ("first", "middle", "last"):
            x = shared(x, name)
        return x

    shared = torch.compiler.nested_compile_region(layer) if way == "region" else layer
    with torch._dynamo.config.patch(use_graph_deduplication=way == "deduplication"):
        found = counts_of(compiled(model, backend, fullgraph=True))
    eager = counts_of(model)
    assert found == eager or (found.items() < eager.items() and "shared region" in warned()[0])


@pytest.mark.may_warn("runs a subgraph")
@BACKENDS
def test_the_backward_of_a_branch_is_named_once(backend):
    def model(x):
        with R("outer"):
            return torch.cond(x.sum() > 0, R("branch")(lambda x: x @ x), lambda x: x.sin(), (x,))

    function = compiled(model, backend)
    found = counts_of(lambda x: function(x).sum().backward(), LEAF)
    assert "outer (backward)" in found and not any("(backward) (backward)" in path for path in found)
