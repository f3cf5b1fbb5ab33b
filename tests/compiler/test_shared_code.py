"""Code that is compiled once for several calls shows each call's own ranges, and is still compiled once."""

import contextlib

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules
from compat_nvtx.environment import TORCH
from support.counted import assert_as_eager, compiled, counts_of
from support.observe import assert_same, observe
from support.versions import inner_ranges, needs

pytestmark = [pytest.mark.modes("timed"), inner_ranges]
BACKENDS = pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
regions = needs("torch>=2.11", "earlier releases lose the metadata of a region's backward, or lack regions")
NAMES = ("first", "middle", "last")


def region(function):
    return torch.compiler.nested_compile_region(function)


def layers(make_range=R, *, around=lambda call, x: call(x)):
    class Layer(torch.nn.Module):
        def __init__(self, name):
            super().__init__()
            self.name, self.up, self.down = name, *(torch.nn.Linear(2, 2, bias=False) for _ in range(2))

        @region
        def forward(self, x):
            with make_range(self.name):
                x = self.up(x)
                with make_range("inner"):
                    return self.down(x)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(map(Layer, NAMES))

        def forward(self, x):
            with make_range("model"):
                for layer in self.layers:
                    x = around(layer, x)
            return x

    return Model()


def training(model):
    return lambda x: model(x).sum().backward()


def leaf():
    return (torch.eye(2, requires_grad=True),)


def assert_trains_as_eager(model, backend):
    eager = counts_of(training(model), leaf())
    assert counts_of(training(compiled(model, backend, fullgraph=True)), leaf()) == eager
    return eager


@regions
@BACKENDS
def test_each_call_of_a_region_has_its_own_names_and_modules(backend):
    with annotate_modules(model := layers()):
        assert len(assert_trains_as_eager(model, backend)) == 2 * (1 + 3 * 5)


@regions
def test_a_region_has_the_twins_graphs():
    twin = observe(lambda: (layers(contextlib.nullcontext), [leaf()]), "aot_eager")
    assert_same(observe(lambda: (layers(), [leaf()]), "aot_eager"), twin)
    assert twin.graphs[0].count("linear") == 2


@regions
@BACKENDS
def test_a_name_in_a_region_can_change_between_calls(backend):
    model = layers()
    with torch.no_grad():
        function = compiled(model, backend, fullgraph=True)
        assert counts_of(function) == counts_of(model)
        model.layers[2].name = "renamed"
        with torch.compiler.set_stance("fail_on_recompile"):
            assert counts_of(function) == counts_of(model)


@regions
@BACKENDS
def test_a_region_that_is_traced_again_for_each_call(backend):
    @region
    def layer(x, name):
        with R(name):
            x = x @ x
        with R("only last") if name == "last" else contextlib.nullcontext():
            return x @ x

    def model(x):
        for name in NAMES:
            x = layer(x, name)
        return x

    assert len(assert_as_eager(model, backend=backend, fullgraph=True)) == 4


@needs("torch>=2.13", "earlier releases trace every call")
def test_a_region_that_its_own_hash_calls_equal_shows_no_other_calls_name(warned):
    @torch.compiler.nested_compile_region(reuse_hash_fn=lambda x, name: 0)
    def layer(x, name):
        with R("layer"), R(name):
            return x @ x

    found = counts_of(compiled(lambda x: layer(layer(x, "first"), "second"), fullgraph=True))
    assert found == {"layer": 2, "layer/first": 1}
    assert "reuse_hash_fn" in warned()[0]


@regions
@BACKENDS
def test_regions_and_branches_in_a_region(backend):
    @region
    def inner(x, options):
        with R(options.name):
            return x @ x

    @region
    def outer(x, layer):
        with R(layer.name):
            x = inner(inner(x, layer.up), layer.down)
            return torch.cond(x.sum() > 0, lambda x: inner(x, layer), lambda x: x.sin(), (x,))

    parts = layers().layers
    for index, layer in enumerate(parts):
        layer.up.name, layer.down.name = f"up {index}", f"down {index}"

    def model(x):
        for layer in parts:
            x = outer(x, layer)
        return x

    assert len(assert_as_eager(model, backend=backend, fullgraph=True)) == 12


@regions
@BACKENDS
def test_a_region_in_a_checkpoint(backend):
    model = layers(around=lambda call, x: checkpoint(call, x, use_reentrant=False))
    found = counts_of(training(compiled(model, backend, fullgraph=True)), leaf())
    for name in NAMES:
        assert found[f"model/{name}/inner"] == found[f"model (backward)/{name} (backward)"] == 1
        assert found[f"model (backward)/{name} (recompute)"] == 1


@needs("torch>=2.13", "earlier releases do not inline regions")
def test_inlined_regions():
    with torch._dynamo.config.patch(inline_invoke_subgraph=True):
        assert_trains_as_eager(layers(), "aot_eager")


@regions
@pytest.mark.parametrize("strict", [True, False])
def test_an_exported_region(strict, warned):
    model = layers()
    with torch.no_grad():
        exported = torch.export.export(model, (torch.eye(2),), strict=strict).module()
        found = counts_of(exported)
    if strict or TORCH >= (2, 13):
        assert found == counts_of(model)
    else:
        assert found == {"model": 1} and warned()


@needs("torch>=2.14", "earlier releases cannot run its backward")
def test_a_region_on_the_eager_backend():
    assert_trains_as_eager(layers(), "eager")


@regions
@BACKENDS
def test_deduplication_may_cut_across_ranges(backend):
    def model(x):
        weight = x.detach()
        for up, down in (("first", "first"), ("a", "b"), ("b", "last")):
            with R(up):
                x = x @ weight
            with R(down):
                x = x.mm(weight)
        return x

    with torch._dynamo.config.patch(use_graph_deduplication=True):
        assert "invoke_subgraph" in observe(lambda: (model, [leaf()]), "aot_eager").graphs[0]
        assert_trains_as_eager(model, backend)


def cut_at_sin(graph, inputs):
    """A backend in vLLM's manner. It compiles equal pieces once, and runs each sin as a plain op."""
    from torch._inductor.codecache import FxGraphHashDetails
    from torch.fx.passes.split_module import split_module

    numbers, count = {}, 0
    for node in graph.graph.nodes:
        numbers[node] = count + (node.target == "sin")
        count += 2 * (node.target == "sin")
    split, artifacts = split_module(graph, None, numbers.get, keep_original_order=True), cut_at_sin.artifacts
    artifacts.clear()
    for name, piece in list(split.named_children()):
        ops = [node.target for node in piece.graph.nodes if node.op.startswith("call_")]
        examples = [torch.eye(2) for node in piece.graph.nodes if node.op == "placeholder"]
        key = str(ops), vars(FxGraphHashDetails(piece, examples, {}, [])).get("compat_nvtx")
        if "sin" not in ops and key not in artifacts:
            artifacts[key] = torch._inductor.compile(piece, examples)
        vars(split)[name] = torch.sin if "sin" in ops else artifacts[key]
    return split


cut_at_sin.artifacts = {}


def test_equal_pieces_of_a_split_graph_are_compiled_once():
    def model(x):
        with R("model"):
            for name in (*NAMES, "further"):
                with R(name):
                    with R("attention"):
                        x = x @ x
                        with R("plain op"):
                            x = x.sin()
                    with R("mlp"):
                        x = x @ x
        return x

    assert_as_eager(model, (torch.eye(2),), (torch.eye(2),), backend=cut_at_sin, fullgraph=True)
    assert len(cut_at_sin.artifacts) == 2  # the first and the last piece are equal too


def test_a_backend_that_skips_an_equal_piece_gets_a_warning(warned):
    def skipping(graph, inputs):
        split = cut_at_sin(graph, inputs)
        vars(split)["submod_0"] = lambda x: x
        return split

    def model(x):
        for name in NAMES:
            with R(name):
                x = (x @ x).sin()
        return x

    counts_of(compiled(model, skipping))
    assert "equal pieces" in warned()[0]
