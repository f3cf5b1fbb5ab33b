"""Torch-TensorRT makes the same engines, with the same ops in them, as it does for the twin."""

import importlib.util

import pytest
import test_compile
import torch
from torch.testing import assert_close

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.audit import audit
from compat_nvtx.ranges import ENVIRONMENT
from support import tensorrt
from support.observe import TORCH, ops

pytestmark = [
    pytest.mark.tensorrt,
    pytest.mark.may_warn("the backend does not run code", "runs a subgraph"),  # a dry run converts nothing
    pytest.mark.skipif(ENVIRONMENT.torch_tensorrt is None, reason="needs a Torch-TensorRT wheel"),
]
HAS_RTX = importlib.util.find_spec("tensorrt_rtx_bindings") is not None
OPTIONS = {"dryrun": True, "min_block_size": 1, "pass_through_build_failures": True}


@pytest.fixture(scope="module")
def torch_tensorrt():
    if torch.cuda.is_available():
        return importlib.import_module("torch_tensorrt")
    return tensorrt.load(real_tensorrt=HAS_RTX)


def partition(torch_tensorrt, build, way):
    """The ops of each engine and of each part left to PyTorch, and the output."""
    compiler = torch_tensorrt.dynamo._compiler
    original, parts = compiler.compile_module, []

    def recording(*args, **kwargs):
        partitioned = original(*args, **kwargs)
        parts.append([(name, ops(part)) for name, part in partitioned.named_children() if "_run_on_" in name])
        return partitioned

    torch._dynamo.reset()
    torch.manual_seed(0)
    model, calls = build()
    args = [arg.detach() for arg in calls[0]]
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(compiler, "compile_module", recording)
        patch.setattr(torch_tensorrt.dynamo.backend.backends, "compile_module", recording)
        if way == "ir=dynamo":
            compiled = torch_tensorrt.compile(model.eval(), ir="dynamo", inputs=args, **OPTIONS)
        else:
            compiled = torch.compile(model, backend="torch_tensorrt", options=OPTIONS)
        return parts, compiled(*args)


def cases():
    plain = test_compile.named("plain", without=None if test_compile.LIVE else "kept")
    breaks = ["break_inside_nested_ranges", "break_inside_decorated_helper", "range_created_before_a_break"]
    return [(name, "ir=dynamo") for name in plain] + [(name, "backend") for name in plain + breaks]


@pytest.mark.parametrize(("name", "way"), cases())
def test_same_engines(torch_tensorrt, name, way):
    (parts, output), (twin_parts, twin_output) = (
        partition(torch_tensorrt, build, way) for build in test_compile.pair(name)
    )
    assert any("_run_on_acc" in part_name for graph in twin_parts for part_name, _ in graph)
    assert parts == twin_parts
    assert_close(output, twin_output)


def test_the_check_fails_for_a_naive_null_context(torch_tensorrt):
    naive, twin = test_compile.pair("break_inside_nested_ranges", test_compile.NaiveClass)
    assert partition(torch_tensorrt, naive, "backend")[0] != partition(torch_tensorrt, twin, "backend")[0]


def test_the_audit_counts_engines(torch_tensorrt):
    def model(x):
        with R("convertible"):
            for _ in range(6):
                x = (x @ x).relu()
        return torch.lgamma(x)

    with torch.no_grad():
        report = audit(model, torch.eye(4), backend="torch_tensorrt")
    assert report.ok and "TensorRT engines: 1," in str(report)
    assert report.tensorrt.ops_in_engines >= 12 and report.tensorrt.ops_outside_engines == 1


class Annotated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Conv2d(4, 4, 3), torch.nn.Conv2d(4, 4, 3)

    @R("stem")
    def stem(self, x):
        return self.first(x)

    def forward(self, x):
        x = self.stem(x)
        with R("block {}", 1), R("head"):
            return self.second(x)


class Bare(Annotated):
    def forward(self, x):
        return self.second(self.first(x))


IMAGE = torch.ones(1, 4, 8, 8)
names_need_tags = pytest.mark.skipif(not test_compile.LIVE or TORCH < (2, 6), reason="needs ranges on")


@names_need_tags
@pytest.mark.parametrize("way", ["ir=dynamo", "backend"])
def test_the_converter_is_given_range_paths_as_layer_names(torch_tensorrt, way, monkeypatch):
    if way == "backend" and TORCH < (2, 15):
        pytest.skip("this backend traces the graph again without its metadata")
    compiler, names = torch_tensorrt.dynamo._compiler, []
    interpreter, original = torch_tensorrt.dynamo.conversion._TRTInterpreter, compiler.compile_module

    def naming(module, *args, **kwargs):
        convolutions = [
            node for node in module.graph.nodes if "conv" in str(node.target) and node.op != "get_attr"
        ]
        names.extend(interpreter.get_node_name(node) for node in convolutions if node.op == "call_function")
        return original(module, *args, **kwargs)

    monkeypatch.setattr(compiler, "compile_module", naming)
    partition(torch_tensorrt, lambda: (Annotated(), [(IMAGE,)]), way)
    assert len(names) == 2 and names[0].startswith("stem/") and names[1].startswith("block 1/head/")


@names_need_tags
@pytest.mark.skipif(not HAS_RTX, reason="needs TensorRT-RTX, which can build an engine without a GPU")
def test_the_names_are_in_a_really_built_engine(torch_tensorrt, monkeypatch):
    annotated, layers = tensorrt.build_engine(torch_tensorrt, Annotated().eval(), IMAGE, monkeypatch)
    bare, bare_layers = tensorrt.build_engine(torch_tensorrt, Bare().eval(), IMAGE, monkeypatch)
    assert layers == bare_layers != []
    assert b"[stem/first/conv" in annotated and b"[block 1/head/second/conv" in annotated
    assert b"[first/conv" in bare and b"stem/" not in bare
