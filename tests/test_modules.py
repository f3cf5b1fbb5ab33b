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
from compat_nvtx.internals import module_calls as modules
from support.observe import assert_same, observe

LIVE = compat_nvtx.IMPLEMENTATION == "live"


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
    known = len(modules.ranges_by_id)
    annotate_modules(model)
    assert pickle.dumps(model) == before
    assert torch.equal(copy.deepcopy(model)(X), model(X))
    del model
    gc.collect()
    assert len(modules.ranges_by_id) == known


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
    assert pushed.count("h") == (2 if LIVE else 0)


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
