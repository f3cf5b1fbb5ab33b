"""Every case compiles exactly as its twin does."""

import contextlib
import functools
import io
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import compat_nvtx
from compat_nvtx.environment import TORCH
from support import cases, twins
from support.observe import assert_same, explain, observe, ops, verdict
from support.versions import needs, skip_unless

SOURCE = Path(cases.__file__).read_text(encoding="utf-8")
LIVE = compat_nvtx.IMPLEMENTATION == "live"
KEPT_WHILE_OFF = (2, 14)
pytestmark = pytest.mark.modes("on", "off")


def named(*traits, without=None):
    return [
        name
        for name, (has, since) in cases.CASES.items()
        if has.issuperset(traits) and without not in has and since <= TORCH
    ]


def pair(name, factory=compat_nvtx.NVTXRangeDecorator):
    return getattr(twins.annotated(SOURCE, factory), name), getattr(twins.twin(SOURCE), name)


@functools.cache
def of_twin(measure, *arguments):
    """Several tests of one process compare with the same twin."""
    return measure(*arguments)


def check(name, backend, factory=compat_nvtx.NVTXRangeDecorator):
    traits = cases.CASES[name][0]
    build, build_twin = pair(name, factory)
    fullgraph = "breaks" not in traits
    assert_same(observe(build, backend, fullgraph), of_twin(observe, build_twin, backend, fullgraph))
    if backend == "eager":
        explained = explain(build)
        assert explained == of_twin(explain, build_twin)
        assert (explained[0] == 0) == fullgraph
        audited, audited_twin = verdict(build), of_twin(verdict, build_twin).copy()
        if "computes its name" in traits:
            del audited["eager_ops"], audited_twin["eager_ops"]
        assert audited == audited_twin
        assert audited["ok"] == fullgraph


@pytest.mark.may_warn("runs a subgraph")
@pytest.mark.parametrize("name", named())
def test_the_eager_backend(name):
    check(name, "eager")


@pytest.mark.may_warn("runs a subgraph")
@pytest.mark.modes("off", "timed")
@pytest.mark.parametrize("name", named())
def test_aot_eager(name):
    check(name, "aot_eager")


@pytest.mark.modes("on")
@pytest.mark.parametrize("name", named(without="many graphs"))
def test_inductor(name):
    check(name, "inductor")


@pytest.mark.parametrize("name", named())
@pytest.mark.modes("off")  # when nothing is patched
def test_the_null_context_that_was_not_chosen(name):
    nulls = {compat_nvtx.NullContextDecoratorCompat, compat_nvtx.nullcontext_decorator}
    (other,) = nulls - {compat_nvtx.NVTXRangeDecorator}
    check(name, "eager", other)


def export(strict):
    def trace(model, args):
        program = torch.export.export(model, args, strict=strict)
        return ops(program.graph_module), program.module()

    return trace


def jit_trace(model, args):
    traced = torch.jit.trace(model, args)
    return [node.kind() for node in traced.inlined_graph.nodes()], traced


def jit_script(model, args):
    scripted = torch.jit.script(model)
    return [node.kind() for node in scripted.inlined_graph.nodes()], scripted


def symbolic_trace(model, args):
    traced = torch.fx.symbolic_trace(model)
    return ops(traced), traced


def make_fx(model, args):
    traced = torch.fx.experimental.proxy_tensor.make_fx(lambda x: model(x))(*args)
    return ops(traced), traced


def onnx_export(model, args):
    if TORCH >= (2, 9):
        graph = torch.onnx.export(model.eval(), args, verbose=False).model_proto.graph
    else:
        import onnx

        torch.onnx.export(model, args, stream := io.BytesIO())
        graph = onnx.load_from_string(stream.getvalue()).graph
    return [node.op_type for node in graph.node], model


def check_tracer(name, tracer):
    outcomes = []
    for build in pair(name):
        torch._dynamo.reset()
        torch.manual_seed(0)
        model, calls = build()
        graph, traced = tracer(model, calls[0])
        outcomes.append((graph, traced(*calls[0])))
    (graph, output), (twin_graph, twin_output) = outcomes
    assert graph == twin_graph != []
    assert_close(output, twin_output, rtol=0, atol=0)


TRACERS = {
    "strict export": export(strict=True),
    "non-strict export": export(strict=False),
    "jit.trace": jit_trace,
    "symbolic_trace": symbolic_trace,
    "make_fx": make_fx,
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", named("plain"))
def test_tracers(name, tracer):
    if tracer == "jit.trace":
        skip_unless(needs("torch<2.16", "this torch has no jit.trace"))
    check_tracer(name, TRACERS[tracer])


@pytest.mark.parametrize("name", named("scriptable"))
@needs("torch<2.16", "this torch has no jit.script")
def test_jit_script(name):
    check_tracer(name, jit_script)


@pytest.mark.parametrize("name", ["decorated_methods", "nested_with_and_control_flow"])
def test_onnx(name):
    check_tracer(name, onnx_export)


class NaiveClass(contextlib.ContextDecorator):
    def __init__(self, *args, **kwargs):
        pass

    def __enter__(self):
        pass

    def __exit__(self, *exception):
        pass


@contextlib.contextmanager
def naive_generator(*args, **kwargs):
    yield


CONTROL = """
import torch
def plain():
    def model(x):
        x = x.sin()
        with R("a"):
            x = x @ x
        return x.cos()
    return model, [(torch.ones(2, 2),)]
def with_break():
    def model(x):
        with R("a"):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()
    return model, [(torch.ones(2, 2),)]
"""


@pytest.mark.parametrize(
    ("factory", "name"),
    [(torch.cuda.nvtx.range, "plain"), (NaiveClass, "with_break"), (naive_generator, "with_break")],
)
def test_the_check_fails_for_the_usual_annotations(factory, name, monkeypatch):
    if not torch.version.cuda:  # the real range, over built-in functions that a CPU build can call
        monkeypatch.setattr(torch.cuda.nvtx._nvtx, "rangePushA", print)
        monkeypatch.setattr(torch.cuda.nvtx._nvtx, "rangePop", print)
    twin = observe(getattr(twins.twin(CONTROL), name))
    assert_same(observe(getattr(twins.annotated(CONTROL, compat_nvtx.NVTXRangeDecorator), name)), twin)
    seen = observe(getattr(twins.annotated(CONTROL, factory), name))
    with pytest.raises(AssertionError):
        assert_same(seen, twin)
