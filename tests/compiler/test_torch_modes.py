"""torch's rarer ways to compile give the eager run's paths and counts, or a warning and no wrong name."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, patch_nvtx
from support.counted import assert_as_eager, compiled, counts_of
from support.observe import assert_same, observe
from support.versions import inner_ranges, needs

pytestmark = [pytest.mark.modes("timed"), inner_ranges]
LEAF = (torch.eye(2, requires_grad=True),)
BACKENDS = pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
newest = needs("torch>=2.13", "earlier releases lack this mode")
unflattens = needs("torch>=2.11", "earlier releases cannot unflatten a Sequential")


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


def test_a_compiled_function_transform():
    assert "a (backward)" in assert_as_eager(torch.func.grad(R("a")(lambda x: (x @ x).sum())))


def test_an_export_that_calls_an_exported_module():
    class Outer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.export.export(Block("inner", torch.nn.Tanh()), LEAF).module()

        def forward(self, x):
            with R("outer"):
                return self.inner(self.inner(x))

    found = counts_of(torch.export.export(Outer(), LEAF, strict=False).module())
    assert found == {"outer": 1, "outer/inner": 2, "outer/inner/shared": 2}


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


def compiled_backward(loss, backend):
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend)):
        loss.backward()


def two_ranges(x, names):
    with R(names[0]):
        x = x @ x
    torch._dynamo.graph_break()
    with R(names[1]), R("inner"):
        return x @ x.detach()


@newest
@pytest.mark.parametrize("forward", [None, "eager", "aot_eager", "inductor"])
def test_compiled_autograd_shows_each_pass_with_the_names_of_its_forward_pass(forward):
    def step(model, backward, names):
        with R("model"):
            y = model(torch.eye(2, requires_grad=True), names)
        with R("backward"):
            backward(y.sum())

    model = compiled(two_ranges, forward) if forward else two_ranges
    for names in ("ab", "cd"):
        eager = counts_of(step, (two_ranges, torch.Tensor.backward, list(names)))
        with torch._dynamo.config.patch(compiled_autograd=forward == "inductor"):
            found = counts_of(
                step, (model, lambda loss: compiled_backward(loss, forward or "eager"), list(names))
            )
        assert without_sums(found) == eager
        assert eager[f"backward/model (backward)/{names[1]} (backward)/inner (backward)"] == 1


class Block(torch.nn.Module):
    def __init__(self, name, shared):
        super().__init__()
        self.name, self.linear, self.shared = name, torch.nn.Linear(2, 2), shared

    def forward(self, x):
        with R(self.name):
            x = self.linear(x).relu()
            with R("shared"):
                return self.shared(x)


def blocks():
    shared = torch.nn.Tanh()
    return torch.nn.Sequential(Block("encode", shared), Block("decode", shared))


@unflattens
def test_an_unflattened_module_and_its_backward_pass():
    with annotate_modules(model := blocks()):
        unflattened = torch.export.unflatten(torch.export.export(model, LEAF))
        found = counts_of(lambda x: unflattened(x).sum().backward(), LEAF)
        assert found == counts_of(lambda x: model(x).sum().backward(), LEAF) != {}


@unflattens
def test_an_unflattened_module_that_is_compiled_gets_a_warning(warned):
    assert counts_of(compiled(torch.export.unflatten(torch.export.export(blocks(), LEAF)))) == {}
    assert "unflattened" in warned()[0]


def test_a_module_that_is_unflattened_from_several_calls(warned):
    class Twice(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.block = Block("block", torch.nn.Tanh())

        def forward(self, x):
            for name in "ab":
                with R(name):
                    x = self.block(x)
            return x

    found = counts_of(torch.export.unflatten(torch.export.export(Twice(), LEAF)))
    assert found == {"a": 1, "a/block": 1, "b": 1, "b/block": 1}
    assert "called several times" in warned()[0]


@unflattens
def test_the_stages_of_a_pipeline():
    from torch.distributed.pipelining import SplitPoint, pipeline

    model = torch.nn.Sequential(*(Block(name, torch.nn.Tanh()) for name in ("encode", "decode")))
    with annotate_modules(model):
        pipe = pipeline(model, LEAF, split_spec={"1": SplitPoint.BEGINNING})
        assert counts_of(lambda x: pipe.get_stage_module(1)(pipe.get_stage_module(0)(x))) == counts_of(model)


class Breaking(torch.nn.Module):
    def __init__(self, child, in_a_loop=False):
        super().__init__()
        self.child, self.in_a_loop = child, in_a_loop

    def forward(self, x):
        for _ in range(self.in_a_loop):  # Dynamo cannot resume there, so calls this module eagerly
            torch._dynamo.graph_break()
        with R("before"):
            x = x @ x
        torch._dynamo.graph_break()
        with R("after"):
            return self.child(x @ x) @ x


@newest
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_module_stays_open_across_a_nested_graph_break(in_a_loop):
    def build():
        inner = Breaking(Breaking(torch.nn.Linear(2, 2)), in_a_loop)
        return torch.nn.Sequential(Breaking(inner), Breaking(torch.nn.Tanh()))

    def annotated():
        annotate_modules(model := build())
        return model

    with torch._dynamo.config.patch(nested_graph_breaks=True):
        twin = observe(lambda: (build(), [LEAF]))
        assert_same(observe(lambda: (annotated(), [LEAF])), twin)
        assert "0/after/0.child/after/0.child.child/after" in assert_as_eager(annotated())
        partly = build()
        with annotate_modules(partly[0].child):
            assert_as_eager(partly)
