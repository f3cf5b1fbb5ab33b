"""Any FX graph with tags shows its ranges, and tracing it is no call."""

import copy
import pickle

import pytest
import torch
from torch._functorch.compile_utils import strip_overloads
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.split_module import split_module

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.environment import TORCH
from support import processes
from support.counted import assert_as_eager, compiled, counts_of, take_counts
from support.program_files import programs_beside
from support.versions import inner_ranges, needs

pytestmark = [pytest.mark.modes("timed"), inner_ranges]
PROGRAMS = programs_beside(__file__)


class Layer(torch.nn.Module):
    def forward(self, x):
        with R("layer"):
            with R("proj"):
                x = x @ x
            with R("attention"):
                x = x.softmax(-1)
            return x @ x


LAYER = {"layer": 1, "layer/proj": 1, "layer/attention": 1}


def split(graph):
    pieces = iter(range(1, 99))
    numbers = {node: next(pieces) for node in graph.graph.nodes if node.op.startswith("call_")}
    return split_module(graph, None, numbers.get, keep_original_order=True)


def piecewise(graph, inputs):
    """As an LLM server: every piece but the attention is compiled."""
    whole = split(graph)
    for name, piece in list(whole.named_children()):
        if "softmax" not in piece.code:
            delattr(whole, name)
            setattr(whole, name, torch._inductor.compile(piece, list(inputs)))
    return whole


@pytest.mark.parametrize(
    "backend",
    [
        lambda graph, _: split(graph),
        lambda graph, _: (lambda whole: lambda *args: whole(*args))(split(graph)),
        piecewise,
    ],
    ids=["split", "in a closure", "piecewise"],
)
def test_a_backend_that_splits_the_graph(backend):
    assert assert_as_eager(Layer(), (torch.eye(2),), (torch.eye(2),), backend=backend) == dict.fromkeys(
        LAYER, 2
    )


def test_a_backend_that_is_built_on_aot_autograd():
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    function = compiled(Layer(), aot_autograd(fw_compiler=lambda graph, _: make_boxed_func(graph)))
    calls = [(torch.eye(2, requires_grad=True),)]
    found, eager = (
        counts_of(lambda x, each=each: each(x).sum().backward(), *calls) for each in (function, Layer())
    )
    assert found == eager


@pytest.mark.parametrize("strict", [True, False])
def test_an_exported_module_is_timed_and_its_export_is_not(strict):
    module = torch.export.export(Layer(), (torch.eye(2),), strict=strict).module()
    assert take_counts() == {}
    for each in (module, copy.deepcopy(module)):
        assert counts_of(each, (torch.eye(2),), (torch.eye(2),)) == dict.fromkeys(LAYER, 2)
    assert counts_of(compiled(module)) == LAYER and "nvtx" not in module.code
    make_fx(module, tracing_mode="fake")(torch.eye(2))
    assert take_counts() == {}


def test_an_exported_module_with_blocks_of_another_grad_mode():
    class Blocks(torch.nn.Module):
        def forward(self, x):
            with R("model"):
                x = x @ x
                with torch.no_grad(), R("frozen"):
                    x = x @ x
                with R("half"), torch.autocast("cpu"):
                    x = x @ x
                return x @ x

    program = torch.export.export(Blocks(), (torch.eye(2),))
    assert (
        counts_of(program.module()) == counts_of(program.run_decompositions().module()) == counts_of(Blocks())
    )


def test_an_exported_module_has_an_eager_backward_pass():
    module = torch.export.export(Layer(), (x := torch.eye(2, requires_grad=True),)).module()
    found, eager = (
        counts_of(lambda x, each=each: each(x).sum().backward(), (x,)) for each in (module, Layer())
    )
    assert found == eager and len(found) == 6


def test_code_that_is_run_while_dynamo_traces_is_not_timed():
    opaque = torch.compiler.allow_in_graph(lambda x: R("inside")(torch.sin)(x))
    assert counts_of(compiled(lambda x: opaque(x), "eager")) == {"inside": 1}


def branching(x):
    def yes(x):
        with R("yes"):
            return x @ x

    def no(x):
        with R("no"):
            return x.sin()

    with R("outer"):
        return torch.cond(x.sum() > 0, yes, no, (x,))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_branches_of_cond(backend):
    calls = (torch.eye(2),), (torch.eye(2),), (-torch.eye(2),)
    assert counts_of(compiled(branching, backend), *calls) == {"outer": 3, "outer/yes": 2, "outer/no": 1}


def nested_branches(x):
    def inner(x):
        with R("first"):
            return branching(x @ x)

    return torch.cond(x.sum() > 0, inner, torch.cos, (x @ x,))


def looping(x):
    def body(count, x):
        with R("body"):
            return count + 1, x @ x

    with R("outer"):
        return torch.while_loop(lambda count, _: count < 3, body, (torch.tensor(0), x))[1]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (branching, {"outer": 1, "outer/yes": 1}),
        (nested_branches, {"first": 1, "first/outer": 1, "first/outer/yes": 1}),
        pytest.param(
            looping,
            {"outer": 1, "outer/body": 3},
            marks=needs("torch>=2.8", "torch cannot export this loop"),
        ),
    ],
)
def test_the_branches_and_loops_of_an_exported_module(function, expected, strict, warned):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    program = torch.export.export(Model(), (torch.eye(2),), strict=strict)
    modules = [program.module(), program.run_decompositions().module()]
    if TORCH >= (2, 11):
        modules.append(compiled(program.module(), "aot_eager"))
    else:  # Dynamo drops the metadata of a subgraph's nodes
        assert counts_of(compiled(program.module(), "aot_eager")).items() < expected.items()
        assert "exported module" in warned()[0]
    for module in modules:
        assert counts_of(module) == expected
        assert torch.equal(module(torch.eye(2)), torch.eye(2))


def test_a_module_that_has_run_still_scripts_and_loads_without_this_package(tmp_path):
    module = make_fx(Layer())(torch.eye(2))
    strip_overloads(module)
    assert counts_of(module) == LAYER
    (tmp_path / "module.pickle").write_bytes(pickle.dumps(module))
    assert processes.run(PROGRAMS / "loads_a_pickled_module.py", cwd=tmp_path).stdout == "2.0\n"
    if hasattr(torch.jit, "script"):
        assert torch.jit.script(module)(torch.zeros(2, 2)).sum() == 2


def test_ranges_outlive_saving_a_program(tmp_path):
    torch.export.save(torch.export.export(Layer(), (torch.eye(2),)), tmp_path / "layer.pt2")
    assert counts_of(torch.export.load(tmp_path / "layer.pt2").module()) == LAYER
