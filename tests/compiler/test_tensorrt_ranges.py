"""The ranges around a compiled module's engines, and the names inside them."""

import contextlib
import copy
import re

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.environment import TORCH
from compat_nvtx.internals import patches
from support import processes, tensorrt
from support.counted import take_counts
from support.engines import TOKENS, Bare, Block, Split, six_ops
from support.program_files import programs_beside
from support.versions import needs

pytestmark = [*tensorrt.MARKS, pytest.mark.modes("timed")]
PROGRAMS = programs_beside(__file__)
WAYS = ["ir=dynamo", "backend"]
SPLIT = {"body": 1, "body/mixed: a + b": 1, "body/gate": 1, "mixed: body/c + head": 1, "head": 1}


class Engine(torch.nn.Module):
    """As opaque as a real one, which needs a GPU."""

    def __init__(self, graph, *_, **__):
        super().__init__()
        self.run = type(graph).forward.__get__(graph)

    def forward(self, *inputs):
        return self.run(*inputs)

    def set_output_tensors_as_unowned(self, _):
        pass


@pytest.fixture
def compiled(torch_tensorrt, monkeypatch):
    def compile(model, way, **options):
        options = {"pass_through_build_failures": True, **options}
        if way == "backend":
            return torch.compile(model, backend="torch_tensorrt", options=options)
        return torch_tensorrt.compile(model.eval(), ir="dynamo", inputs=[TOKENS], **options)

    monkeypatch.setattr(torch_tensorrt.dynamo._compiler, "convert_module", Engine)
    with torch.no_grad():
        yield compile


def counts_of(module, *arguments):
    take_counts()
    module(TOKENS, *arguments)
    return take_counts()


@pytest.mark.parametrize("options", [{}, {"use_fast_partitioner": False}, {"dryrun": True}], ids=str)
@pytest.mark.parametrize("way", WAYS)
def test_each_engine_lies_in_a_range_that_names_what_it_holds(compiled, way, options):
    module = compiled(Split(), way, **options)
    assert counts_of(module) == counts_of(module) == SPLIT
    assert_close(module(TOKENS), Split()(TOKENS))


@pytest.mark.gpu
@pytest.mark.real_gpu
def test_with_real_engines(torch_tensorrt):
    module = torch_tensorrt.compile(Split(), ir="dynamo", inputs=[TOKENS.cuda()])
    take_counts()
    output = module(TOKENS.cuda())
    assert take_counts() == SPLIT
    assert_close(output.cpu(), Split()(TOKENS), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("way", WAYS)
def test_a_transformer_block(compiled, way):
    assert counts_of(compiled(Block(), way)) == {"block": 1, "block/mixed: norm + attention + up + down": 1}


@pytest.mark.parametrize("way", WAYS)
def test_a_graph_with_no_engine(compiled, way):
    assert counts_of(compiled(Split(), way, min_block_size=99)) == counts_of(Split())


def test_an_engine_with_no_graph_around_it(compiled):
    module = compiled(Block(), "ir=dynamo", require_full_compilation=True)
    assert isinstance(module, Engine) == (TORCH >= (2, 15))
    assert counts_of(module)["block/mixed: norm + attention + up + down"] == 1


@needs("torch>=2.15", "needs max_partition_size")
def test_engines_that_are_split_for_their_size(compiled):
    module = compiled(Block(), "ir=dynamo", enable_resource_partitioning=True, max_partition_size=100_000)
    counts = counts_of(module)
    assert len(list(module.children())) > 1 and "block/mixed: norm + attention + up + down" not in counts
    assert {word for path in counts for word in re.findall(r"\w+", path)} >= {
        "norm",
        "attention",
        "up",
        "down",
    }


def test_names_that_change_and_a_graph_break(compiled):
    def model(x, step):
        with R("step {}", step):
            x = six_ops(x)
            torch._dynamo.graph_break()
            with R("tail"):
                return six_ops(x)

    module = compiled(model, "backend")
    assert [counts_of(module, i) for i in (1, 2)] == [{f"step {i}": 1, f"step {i}/tail": 1} for i in (1, 2)]


def test_a_range_inside_a_checkpoint(compiled):
    def model(x):
        return checkpoint(R("inside")(six_ops), x, use_reentrant=False)

    assert counts_of(compiled(model, "backend")) == {"inside": 1}


@pytest.mark.parametrize("way", WAYS)
def test_a_range_inside_a_branch_that_has_no_converter(compiled, way):
    class Model(torch.nn.Module):
        def forward(self, x):
            with R("outer"):
                return torch.cond(x.abs().sum() > 0, R("taken")(lambda x: x.lgamma()), torch.cos, (x,))

    assert counts_of(compiled(Model(), way)) == {"outer": 1, "outer/taken": 1}


def test_module_ranges(compiled):
    with compat_nvtx.annotate_modules(model := Bare()):
        counts = counts_of(compiled(model, "backend", min_block_size=1))
    assert counts.keys() == {"mixed: layers.0.0 + layers.0.1 + layers.1.act", "layers.1"}


def test_an_engine_that_raises_closes_its_range(compiled, monkeypatch):
    module = compiled(Split(), "ir=dynamo")
    monkeypatch.setattr(Engine, "forward", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        counts_of(module)
    assert take_counts() == {"body": 1, "body/mixed: a + b": 1}


def test_a_saved_module_loads_without_us(compiled, torch_tensorrt, tmp_path):
    module = compiled(Split(), "ir=dynamo", dryrun=True)
    assert counts_of(module) == SPLIT and "body" in counts_of(copy.deepcopy(module))
    torch.save((module, TOKENS, module(TOKENS)), tmp_path / "module.pt")
    torch_tensorrt.save(module, str(tmp_path / "module.ep"), arg_inputs=[TOKENS], retrace=True)
    processes.run(PROGRAMS / "loads_tensorrt_modules.py", tmp_path)


def test_a_partitioner_that_we_do_not_see_is_not_silent(compiled, torch_tensorrt, monkeypatch, warned):
    partitioning = torch_tensorrt.dynamo.partitioning
    monkeypatch.setattr(partitioning, "fast_partition", partitioning.fast_partition.__wrapped__)
    assert counts_of(compiled(Split(), "ir=dynamo")).keys() <= counts_of(Split()).keys()
    assert "built an engine without passing our hook" in warned()[0]


@pytest.mark.parametrize("way", WAYS)
def test_every_patch_survives_other_arguments(compiled, torch_tensorrt, way, warned):
    def repacked(patch):
        """Torch-TensorRT's function takes one keyword, and is called with it."""
        inside = lambda original: lambda *, packed: original(*packed[0], **packed[1])  # noqa: E731
        outside = lambda ours: lambda *args, **kwargs: ours(packed=(args, kwargs))  # noqa: E731
        inner, outer = (
            patches.Patch(patch.target, each, purpose="a test", cause="a test", stage="")
            for each in (inside, outside)
        )
        return patches.temporarily(inner, patch, outer)

    ours = [
        each for each in patches.installed() if each.target.startswith("torch_tensorrt") and each.is_applied
    ]
    assert len(ours) >= 8
    with contextlib.ExitStack() as stack:
        for patch in ours:
            patch.undo()
            stack.callback(patch.install)
            stack.enter_context(repacked(patch))
        assert_close(compiled(Split(), way)(TOKENS), Split()(TOKENS))
    assert "not as expected for Torch-TensorRT" in warned()[0]


def converted(compiled, torch_tensorrt, monkeypatch, model, way):
    """The graph that the converter is given."""
    graphs = []
    monkeypatch.setattr(
        torch_tensorrt.dynamo._compiler, "convert_module", lambda *a, **k: graphs.append(a) or Engine(*a)
    )
    compiled(model, way)(TOKENS)
    return graphs[0]


@pytest.mark.parametrize("way", WAYS)
def test_the_converter_is_given_range_paths_as_layer_names(compiled, torch_tensorrt, monkeypatch, way):
    graph, _ = converted(compiled, torch_tensorrt, monkeypatch, Block(), way)
    name_of = torch_tensorrt.dynamo.conversion._TRTInterpreter.get_node_name
    paths = (name_of(node).split("/")[:2] for node in graph.graph.nodes if node.op == "call_function")
    assert set(map("/".join, paths)) == {"block/norm", "block/attention", "block/up", "block/down"}


def renamed(name):
    return R(name.upper())


def nothing(name):
    return contextlib.nullcontext()


def test_the_engine_cache_keeps_names_apart(compiled, torch_tensorrt, monkeypatch):
    get_hash = torch_tensorrt.dynamo._engine_cache.BaseEngineCache.get_hash
    settings = torch_tensorrt.dynamo.CompilationSettings()
    first, again, other, bare = (
        (*converted(compiled, torch_tensorrt, monkeypatch, Block(each), "ir=dynamo"), settings)
        for each in (R, R, renamed, nothing)
    )
    assert get_hash(*first) == get_hash(*again) != get_hash(*other) != get_hash(*bare) != get_hash(*first)
    assert get_hash(*bare) == get_hash.__wrapped__(*bare) == get_hash.__wrapped__(*first)


@tensorrt.needs_rtx
def test_a_built_engine_says_what_each_layer_and_kernel_holds(torch_tensorrt, monkeypatch):
    (engine, layers), (twin, twin_layers) = (
        tensorrt.build_engine(torch_tensorrt, Block(each).eval(), TOKENS, monkeypatch)
        for each in (R, nothing)
    )
    assert [kind for kind, _ in layers] == [kind for kind, _ in twin_layers] != []
    kernels = re.compile(rb"name=(__myl_\w+)")
    assert kernels.findall(engine) == kernels.findall(twin) != []
    (fused,) = set(re.findall(rb"\{ForeignNode\[[ -~]*?\]\}", engine))
    assert fused.startswith(b"{ForeignNode[(part of block/mixed: norm + attention + up + down) ")
    held = dict(re.findall(rb"name=__myl_([A-Za-z]+) [ -~]*?\[range: ([^]]*)\]", engine))
    assert held[b"FcAddRelu"] == b"block/up" and held[b"MaxrSubExpSumDivMul"] == b"block/attention"
    assert b"[block/norm/norm/" in engine and b"block/" not in twin and b"[range" not in twin


@tensorrt.needs_rtx
def test_names_that_tensorrt_could_not_take(torch_tensorrt, monkeypatch):
    model = Block(lambda name: R(f'{name}\n\ud800"' + "\N{SNOWMAN}" * 2000)).eval()
    engine, _ = tensorrt.build_engine(torch_tensorrt, model, TOKENS, monkeypatch)
    assert re.search(r"\[range: block\?[^\]\"]*\N{SNOWMAN}\.\.\.\]", engine.decode(errors="ignore"))


@tensorrt.needs_rtx
def test_an_engine_that_can_be_refitted_has_the_twins_layer_names(torch_tensorrt, monkeypatch):
    (_, layers), (_, twin_layers) = (
        tensorrt.build_engine(
            torch_tensorrt, Block(each).eval(), TOKENS, monkeypatch, immutable_weights=False
        )
        for each in (R, nothing)
    )
    assert layers == twin_layers and any(kind.name == "CONSTANT" for kind, _ in layers)
