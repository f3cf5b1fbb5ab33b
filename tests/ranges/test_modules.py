"""``annotate_modules``, with the ranges recorded in the process."""

import copy
import gc
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import compat_nvtx
from compat_nvtx import annotate_modules
from compat_nvtx.compiler.plan import module_ranges
from support import processes
from support.observe import assert_same, observe
from support.program_files import programs_beside
from support.versions import inner_ranges

PROGRAMS = programs_beside(__file__)
LIVE = compat_nvtx.IMPLEMENTATION == "live"
pytestmark = pytest.mark.modes("on", "off")


class Block(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.linear, self.act, self.breaks = nn.Linear(4, 4), nn.Tanh(), breaks

    def forward(self, x):
        x = self.linear(x)
        if self.breaks:
            torch._dynamo.graph_break()
        return self.act(x)


class Model(nn.Module):
    def __init__(self, count=2, breaks=False):
        super().__init__()
        self.h = nn.Sequential(*(Block(breaks) for _ in range(count)))

    def forward(self, x):
        return self.h(x) + 1


X = torch.ones(2, 4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "h h.0 h.0.linear h.0.act h.1 h.1.linear h.1.act"),
        ({"depth": 2}, "h h.0 h.1"),
        ({"depth": 0}, ""),
        ({"include": "*.act"}, "h.0.act h.1.act"),
        ({"include": [nn.Linear, "h"], "exclude": "h.1*"}, "h h.0.linear"),
        ({"include": lambda path, module: isinstance(module, Block)}, "h.0 h.1"),
    ],
)
def test_selection(options, expected, pushed):
    model = Model()
    with annotate_modules(model, **options):
        model(X)
    model(X)
    assert pushed == (expected.split() if LIVE else [])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"model": print}, "torch.nn.Module"),
        ({"depth": -1}, "-1"),
        ({"depth": "2"}, "'2'"),
        ({"include": 3}, "include"),
    ],
)
def test_bad_arguments(arguments, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        annotate_modules(**{"model": Model(), **arguments})


def test_twice_does_not_double_and_each_handle_is_its_own(pushed):
    model = Model(1)
    first, second = annotate_modules(model, 1), annotate_modules(model, 2)
    for handle in (first, first, second):
        model(X)
        handle.remove()
    model(X)
    assert pushed == (["h", "h.0"] * 3 if LIVE else [])


def test_the_model_itself_is_untouched_and_can_die():
    model = Model()
    before = pickle.dumps(model)
    gc.collect()
    known = len(module_ranges._claims)
    annotate_modules(model)
    assert pickle.dumps(model) == before
    assert torch.equal(copy.deepcopy(model)(X), model(X))
    del model
    gc.collect()
    assert len(module_ranges._claims) == known


def test_a_shared_module_and_one_that_raises(pushed):
    shared = nn.Tanh()
    model = nn.Sequential(shared, shared, nn.Linear(3, 3))
    with annotate_modules(model), pytest.raises(RuntimeError, match="shapes"):
        model(X)
    assert pushed == (["0", "0", "2"] if LIVE else [])


def test_checkpointing_that_stops_early_stays_balanced(pushed):
    model = Model()
    with annotate_modules(model):
        checkpoint(model, X, use_reentrant=False).sum().backward()
    assert pushed.count("h") == pushed.count("h (recompute)") == int(LIVE)


def hooked():
    model = Model()
    model.h[0].register_forward_hook(lambda module, args, output: output * 2)
    return model


BUILDS = {
    "whole": Model,
    "with breaks": lambda: Block(breaks=True),
    "nested breaks": lambda: Model(breaks=True),
    "with hooks": hooked,
    "fast path": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True), 1
    ).eval(),
    "nine blocks one by one": lambda: Model(9),
}


@pytest.mark.parametrize("name", BUILDS)
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_same_compilations_as_a_bare_model(name, backend):
    handles = []

    def build(annotate):
        model = BUILDS[name]()
        if annotate:
            handles.append(annotate_modules(model))
        return list(model.h) if "one by one" in name else model, [(torch.ones(1, 2, 4),)] * 2

    twin = observe(lambda: build(False), backend)
    seen = observe(lambda: build(True), backend)
    handles.pop().remove()
    assert_same(seen, twin)


@pytest.mark.parametrize("strict", [True, False])
def test_export(strict):
    model = Model()
    bare = torch.export.export(model, (X,), strict=strict).graph_module.code
    with annotate_modules(model):
        assert torch.export.export(model, (X,), strict=strict).graph_module.code == bare


def parametrize(model):
    nn.utils.parametrizations.weight_norm(model[0])


CLASS_CHANGES = {
    "lazy": (lambda: nn.LazyLinear(4), lambda model: model(X)),
    "lazy, to an unrelated class": (nn.LazyBatchNorm1d, lambda model: model(X)),
    "lazy, first called compiled": (lambda: nn.LazyLinear(4), lambda model: None),
    "to a subclass": (lambda: nn.Linear(4, 4), parametrize),
    "by hand": (nn.Tanh, lambda model: setattr(model[0], "__class__", nn.Sigmoid)),
}


@inner_ranges
@pytest.mark.parametrize("change", CLASS_CHANGES)
def test_a_module_whose_class_changes(change, pushed):
    build, apply = CLASS_CHANGES[change]
    model = nn.Sequential(build())
    torch._dynamo.reset()
    function = torch.compile(lambda x: model(x), backend="eager")
    with annotate_modules(model):
        apply(model)
        function(X)
        pushed.clear()
        function(X)
    assert pushed == ["0"] * LIVE


COMPILED_FIRST = PROGRAMS / "compiled_before_annotation.py"


@pytest.mark.fresh
@pytest.mark.modes("on")
@inner_ranges
def test_blocks_that_were_compiled_before_the_first_annotation_of_the_process():
    found = processes.run(COMPILED_FIRST, COMPAT_NVTX_TIMING="1").stdout.split()
    assert found == [f"{block}{part}:1" for block in "01" for part in ("", ".linear", ".act")]


@inner_ranges
@pytest.mark.parametrize(
    "call",
    [
        lambda block, x: block.__call__(x),
        lambda block, x: nn.Module.__call__(block, x),
        lambda block, x: checkpoint(block.__call__, x, use_reentrant=False),
    ],
)
def test_a_module_that_is_called_through_its_method(call, pushed):
    model = hooked()
    torch._dynamo.reset()
    with annotate_modules(model), torch.no_grad():
        torch.compile(lambda x: call(model.h[1], call(model.h[0], x)), backend="aot_eager")(X)
    assert pushed == [f"h.{block}{part}" for block in "01" for part in ("", ".linear", ".act")] * LIVE
