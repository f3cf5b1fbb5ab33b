"""What a backend returns is what runs, and where that cannot hold ranges there is a warning."""

import copy
import pickle

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, range_pop, range_push
from compat_nvtx.environment import TORCH
from support.counted import compiled, counts_of
from support.versions import inner_ranges

pytestmark = [pytest.mark.modes("timed"), inner_ranges]


def model(x):
    with R("a"):
        return x * 10


def negated(outputs):
    return tuple(-each for each in outputs)


def hooked(module, inputs):
    module.register_forward_hook(lambda _, args, outputs: negated(outputs))
    return module


def hooked_but_bypassed(module, inputs):
    module.recompile()
    module.code  # noqa: B018
    return hooked(module, inputs).forward


def own_forward(module, inputs):
    plain = module.forward
    module.forward = lambda *args: negated(plain(*args))
    return module


def own_class_forward(module, inputs):
    module.code  # noqa: B018
    plain = type(module).forward
    type(module).forward = lambda self, *args: negated(plain(self, *args))
    return module


def edit(module):
    (product,) = (node for node in module.graph.nodes if node.op == "call_function")
    product.args = (product.args[0], -10)


def edited(module, inputs):
    edit(module)
    module.recompile()
    return module.forward


def edited_too_late(module, inputs):
    module.code  # noqa: B018
    forward = module.forward
    edit(module)
    return forward


@pytest.mark.parametrize(
    ("backend", "result", "has_ranges"),
    [
        (hooked, -10, True),
        (hooked_but_bypassed, 10, True),
        (edited, -10, True),
        (lambda module, inputs: copy.deepcopy(module), 10, True),
        (own_class_forward, -10, False),
        (edited_too_late, 10, False),
        (lambda module, inputs: torch.fx.Interpreter(module).run, 10, False),
    ],
)
def test_what_the_backend_returns_runs(backend, result, has_ranges, warned):
    function = compiled(model, backend)
    assert function(torch.ones(1)).item() == result
    assert counts_of(function, (torch.ones(1),)) == ({"a": 1} if has_ranges else {})
    assert ["the backend does not run code" in warning for warning in warned()] == [True] * (not has_ranges)


@pytest.mark.may_warn("the backend does not run code")
def test_a_forward_that_the_backend_has_set():
    def backend(module, inputs):
        module.code  # noqa: B018
        return own_forward(module, inputs)

    assert compiled(model, backend)(torch.ones(1)).item() == -10


def test_the_graph_module_keeps_its_code_and_its_pickle():
    modules = []
    compiled(model, lambda module, inputs: modules.append(module) or module)(torch.ones(1))
    assert "nvtx" not in modules[0].code and b"compat_nvtx" not in pickle.dumps(modules[0])


def test_a_graph_without_ranges_gets_no_warning_from_any_backend():
    def empty_range(x):
        with R("a"):
            pass
        return x * 10

    assert counts_of(compiled(empty_range, lambda module, inputs: torch.fx.Interpreter(module).run)) == {}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("work", [torch.Tensor.contiguous, torch.Tensor.t, lambda x: (x.sin(), x)[1]])
def test_work_that_the_compiler_removes_is_no_loss(work, backend):
    def model(x):
        with R("a"):
            return work(x)

    for _ in range(2):  # the second comes from the cache
        assert counts_of(compiled(model, backend), (torch.eye(2, requires_grad=True),)) in ({}, {"a": 1})


class Exported(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2, bias=False)

    def forward(self, x):
        x = x @ x
        for _ in range(2):
            with R("block"):
                x = self.linear(x)
        range_push("pushed")
        x = x @ x
        range_pop()
        return x @ x


@pytest.mark.parametrize("backend", ["eager", "inductor"])
@pytest.mark.parametrize("strict", [True, False])
@torch.no_grad()
def test_an_exported_program_keeps_its_ranges_when_compiled(strict, backend, warned):
    original = Exported()
    with annotate_modules(original), R("around the export"):
        module = torch.export.export(original, (torch.eye(2),), strict=strict).module()
    assert counts_of(compiled(module, backend)) == {"block": 2, "block/linear": 2, "pushed": 1}

    if TORCH < (2, 11):
        assert counts_of(compiled(lambda x: module(x), backend)) == {} and "exported module" in warned()[0]
        return

    def twice(x):
        with R("outer"):
            return module(module(x))

    assert counts_of(compiled(twice, backend)) == {
        "outer": 1,
        "outer/block": 4,
        "outer/block/linear": 4,
        "outer/pushed": 2,
    }


def test_a_with_in_a_generator_is_exported_around_the_generators_own_ops():
    def parts(x):
        with R("a"):
            yield x @ x
            yield x @ x @ x

    def model(x):
        return [R("consumer")(torch.sin)(each) for each in parts(x)]

    traced = torch.fx.experimental.proxy_tensor.make_fx(model)(torch.eye(2))
    assert counts_of(traced) == counts_of(model) == {"a": 1, "consumer": 2}
