"""Change torch under each patch. The model stays right, and its ranges stay or there is one warning."""

import contextlib
import functools
import importlib
import inspect
import io
import re
import sys
import types
import uuid
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, range_pop, range_push, timing
from compat_nvtx.compiler import activate
from compat_nvtx.compiler.backends import packages
from compat_nvtx.compiler.dynamo.trace import Trace
from compat_nvtx.environment import TORCH
from compat_nvtx.internals import fallbacks, patches, process_group
from compat_nvtx.listeners.device import captures
from compat_nvtx.listeners.open_ranges.registry import registry
from support import processes
from support.autograd_threads import backward_on_autograds_thread
from support.counted import compiled, counts_of, take_counts
from support.program_files import programs_beside
from support.versions import END_OF_CAPTURE, inner_ranges

pytestmark = [pytest.mark.modes("timed"), inner_ranges]
PROGRAMS = programs_beside(__file__)


class Model(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.linear, self.kept = torch.nn.Linear(2, 2, bias=False), R(name)

    def forward(self, x, step):
        with R("step {}", step):
            x = self.linear(x)
            with self.kept:
                return (x @ x).view(4).view(2, 2) @ x  # the views are there for a pattern to remove


def run(prepare, name, backward=False):
    """What a compiled call shows, and what it should."""
    model, inputs = Model(name), (torch.eye(2), 7)
    with annotate_modules(model), torch.set_grad_enabled(backward):
        result = model(*inputs)
        gradient = backward and torch.autograd.grad(result.sum(), model.linear.weight)
        expected = take_counts()
        function = prepare(model, inputs)
        timing.reset()
        assert_close(output := function(*inputs), result)
        if backward:
            assert_close(torch.autograd.grad(output.sum(), model.linear.weight), gradient)
    return {path: count for path, count in take_counts().items() if "mixed" not in path}, expected


def with_backend(backend, backward):
    return functools.partial(run, lambda model, inputs: compiled(model, backend), backward=backward)


def exported(strict):
    def prepare(model, inputs):
        torch.compiler.reset()
        return compiled(torch.export.export(model, inputs, strict=strict).module())

    return functools.partial(run, prepare)


def recompiles(name):
    function = compiled(lambda x: x + 1, "eager", dynamic=False)
    for size in (1, 2, 3, 4):
        with R(name):
            function(torch.ones(size))
    return {name: timing.report()[0].first_count}, {name: 4}


def captures_a_graph(name):
    graph = types.SimpleNamespace()
    torch.cuda.CUDAGraph.capture_begin(graph)
    during = captures.any_capture()
    getattr(torch.cuda.CUDAGraph, END_OF_CAPTURE)(graph)
    if TORCH < (2, 16):  # later, its own hooks serve
        torch.cuda.CUDAGraph.replay(graph)
    return {name: 1} if during else {}, {name: 1}


def hook_on_autograds_thread(name):
    x = torch.ones((), requires_grad=True)
    x.register_hook(R("hook")(lambda _: None))
    with R(name):
        backward_on_autograds_thread(x * 2)
    return take_counts(), {name: 1, f"{name}/hook": 1}


def recorded(name):
    with torch.profiler.profile() as profile, R(name):
        pass
    return {event.name: 1 for event in profile.events() if event.name == name}, {name: 1}


def ended_group(name):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    with mock.patch.object(process_group, "_last", [None]):
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
        torch.distributed.destroy_process_group()
        return {name: process_group.rank_in_torch()}, {name: 1}


def calls_exported(name):
    class Exported(torch.nn.Module):
        def forward(self, x):
            with R(name):
                return x @ x

    return counts_of(torch.export.export(Exported(), (torch.eye(2),)).module()), {name: 1}


def decomposed(name):
    class Model(torch.nn.Module):
        def forward(self, x):
            with torch.no_grad(), R(name):
                x = x @ x
            with torch.autocast("cpu"), R(name):
                return x @ x

    program = torch.export.export(Model(), (torch.eye(2),), strict=False).run_decompositions()
    return counts_of(program.module()), {name: 2}


def branches(name):
    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, R(name)(lambda x: x @ x), lambda x: x.sin(), (x,))

    torch.compiler.reset()
    return counts_of(torch.export.export(Model(), (torch.eye(2),), strict=False).module()), {name: 1}


def loads_package(name):
    package = sys.modules[activate.packages.notice_package.target.partition(":")[0]]
    package.AOTICompiledModel(None)
    return {name: int(packages.has_loaded_a_package())}, {name: 1}


def asks_for_a_class(name):
    decorated = R(name)(functools.partial(torch.sin))
    return {name: compiled(lambda x: x + isinstance(decorated, functools.partial))(torch.zeros(())).item()}, {
        name: 1
    }


def precompile_key(name):
    from torch._dynamo.package import CompilePackage

    key = CompilePackage.source_id_from_fn(run)
    with mock.patch.object(activate.caches, "code_version", lambda: "another release of ours"):
        return {name: int(CompilePackage.source_id_from_fn(run) != key)}, {name: 1}


def shares_code(name, **options):
    class Layer(torch.nn.Module):
        def forward(self, x):
            with R(self.name):
                return (x @ x).sin()

    layers = [Layer(), Layer()]
    for index, layer in enumerate(layers):
        layer.name = f"{name} {index}"
    call = (lambda layer, x: layer(x)) if "use_graph_deduplication" in options else None
    call = call or torch.compiler.nested_compile_region(lambda layer, x: layer(x))
    with torch._dynamo.config.patch(options):
        found = counts_of(compiled(lambda x: call(layers[1], call(layers[0], x))))
    return found, {layer.name: 1 for layer in layers}


def splits(name):
    def backend(graph, inputs):
        return torch.fx.passes.split_module.split_module(graph, None, list(graph.graph.nodes).index)

    return counts_of(compiled(R(name)(lambda x: x @ x @ x), backend)), {name: 1}


def hashes_the_configuration(name):
    return {name: str(torch._inductor.config.save_config_portable()).count(name)}, {name: 1}


def compiles_ahead_of_time(name):
    with torch._dynamo.config.patch(enable_aot_compile=True):
        function = torch.compile(lambda x: x @ x, fullgraph=True)
        kept = function.aot_compile(((torch.eye(2),), {}))
    known = activate.outer_caches._precompiled
    return {name: int(kept in map(known.get, known.keys()))}, {name: 1}


def compiles_autograd(name):
    torch.compiler.reset()
    loss = R(name)(lambda x: (x @ x).sum())(torch.eye(2, requires_grad=True))
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    return take_counts(), {name: 1, f"{name} (backward)": 1}


def unflattens(name):
    class Twice(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tanh = torch.nn.Tanh()

        def forward(self, x):
            return R(name)(lambda x: self.tanh(x))(R(name)(lambda x: self.tanh(x))(x))

    return counts_of(torch.export.unflatten(torch.export.export(Twice(), (torch.eye(2),)))), {name: 2}


def saves_and_loads(name):
    class Square(torch.nn.Module):
        def forward(self, x):
            with R(name):
                return x @ x

    torch.export.save(torch.export.export(Square(), (torch.eye(2),)), file := io.BytesIO())
    return counts_of(torch.export.load(io.BytesIO(file.getvalue())).module()), {name: 1}


def shares_a_decorated_forward(name):
    layer = torch.nn.Linear(2, 2)
    layer.forward = R(name)(layer.forward)
    return counts_of(compiled(lambda x: layer(x), "eager")), {name: 1}


def hooks_a_tensor(name):
    def hook(gradient):
        with R(name):
            return gradient @ gradient

    def model(x):
        (y := x @ x).register_hook(hook)
        return y.sum()

    x = torch.full((2, 2), 0.5, requires_grad=True)
    expected = torch.autograd.grad(model(x), x)
    timing.reset()
    assert_close(torch.autograd.grad(compiled(model, "aot_eager")(x), x), expected)
    return take_counts(), {f"{name} (backward)": 1}


def replicates(name):
    with annotate_modules(torch.nn.ModuleDict({name: (layer := torch.nn.ReLU())})):
        layer._replicate_for_data_parallel()(torch.ones(2))
    return take_counts(), {name: 1}


INDUCTOR = with_backend("inductor", backward=True)
SCENARIOS = {
    "call_user_compiler": with_backend("eager", backward=False),
    "boxed_nop": with_backend("aot_eager", backward=True),
    "PythonKeyTracer": exported(strict=False),
    ":NNModuleVariable": exported(strict=True),
    "torch._dynamo.callback": recompiles,
    "convert_frame:_compile": recompiles,
    "CUDAGraph": captures_a_graph,
    "GraphModule.recompile": calls_exported,
    "serde": saves_and_loads,
    "forward_monkeypatching": shares_a_decorated_forward,
    "UserDefinedObjectVariable": shares_a_decorated_forward,
    "WrapWith": decomposed,
    "call_isinstance": asks_for_a_class,
    "_with_interpreter": branches,
    "AOTICompiledModel": loads_package,
    "_engine_run_backward": hook_on_autograds_thread,
    "_set_is_profiler_enabled": recorded,
    "_update_default_pg": ended_group,
    "source_id_from_fn": precompile_key,
    "stamp_out": shares_code,
    "graph_deduplication": functools.partial(shares_code, use_graph_deduplication=True),
    "inline_invoke": functools.partial(shares_code, inline_invoke_subgraph=True),
    "split_module": splits,
    "save_config_portable": hashes_the_configuration,
    "AOTCompiledFunction": compiles_ahead_of_time,
    "AutogradCompilerInstance": compiles_autograd,
    "Interpreter.run": unflattens,
    "_deduplicate_modules": unflattens,
    "RegisterHookOp": hooks_a_tensor,
    "_replicate_for": replicates,
    "_call_impl": functools.partial(run, lambda model, inputs: model),
    "torch._dynamo.": with_backend("eager", backward=False),
    "": INDUCTOR,
}
# test_tensorrt_ranges.py tries these, against the real package.
TENSORRT = [patch.target for patch in activate.patches() if patch.target.startswith("torch_tensorrt.")]
TARGETS = [
    *(patch.target for patch in activate.patches() if patch.target not in TENSORRT),
    "torch.nn.modules.module:Module._call_impl",
    "torch.nn.modules.module:Module._replicate_for_data_parallel",
]
# These are no hooks: a list, a function that Dynamo traces, and one that must be quick.
REPLACED = ("_COPY_META_FIELDS", "_call_impl", "replay")
# The tiny model has no such pattern, or this release has no such module variable.
MAY_GO_UNUSED = ("LoweringPatternEntry", "ReplacementPatternEntry", ":NNModuleVariable")
MAY_GO_UNUSED += ("AOTAutogradCache",) * (TORCH < (2, 7))  # that cache was off by default
MAY_GO_UNUSED += ("CachingAutotuner",)  # test_compile_time has them
MAY_GO_UNUSED += ("stream_ctx", "multi_template", "CppWrapperCpu")  # test_cuda_wrapper and test_cpp have them
# If torch stops calling these, it has stopped doing the thing, and nothing of ours can notice.
UNOBSERVABLE = ("capture_end", "_update_default_pg", "recompile", "AOTICompiledModel", "WrapWith")
UNOBSERVABLE += ("_with_interpreter", "call_isinstance", "source_id_from_fn", "save_config_portable")
UNOBSERVABLE += ("serde", "forward_monkeypatching", "UserDefinedObjectVariable")
UNOBSERVABLE += ("AOTCompiledFunction", "Interpreter.run", "_deduplicate_modules")
UNOBSERVABLE += ("RegisterHookOp", "_replicate_for")


def test_every_permanent_patch_is_tried():
    activate.intercept_modules()
    # tests/costing tries the one that comes with the first measurement of costs.
    found = {patch.target for patch in patches.installed() if patch.stage != "costs"}
    of_python = ["multiprocessing.process:BaseProcess.run"] if sys.version_info >= (3, 12, 4) else []
    assert found == {*TARGETS, *TENSORRT, *of_python}
    assert all(patch.purpose and patch.cause and patch.stage for patch in patches.installed())


@contextlib.contextmanager
def changed(target, inside, outside):
    """torch's own target becomes ``inside(original)``, and torch calls ``outside(ours, its own)``."""
    activate.intercept_modules()
    (patch,) = (patch for patch in patches.installed() if patch.target == target)
    module = target.partition(":")[0]
    patch.undo()
    with contextlib.ExitStack() as stack:
        stack.callback(patch.install)
        stack.callback(registry.update)
        stack.callback(captures.in_progress.clear)
        importlib.import_module(module)
        found = []

        def change(original):
            if "CUDAGraph" in target:
                original = lambda graph: None  # noqa: E731  (there may be no device)
            found.append(inside(original))
            return found[0]

        options = {"purpose": "a test", "cause": "a test", "stage": "a test", "alias": patch._alias}
        for other in patches.installed() if "CUDAGraph" in target else ():
            if "CUDAGraph" in other.target and other is not patch:
                method = other.target.rpartition(".")[2]
                stack.enter_context(
                    mock.patch.object(torch.cuda.CUDAGraph, method, other._replace(lambda graph: None))
                )
        layers = (
            patches.Patch(target, change, **options),
            patch,
            patches.Patch(target, lambda ours: outside(ours, found[0]), **options),
        )
        stack.enter_context(patches.temporarily(*layers))
        for each in patches.installed():
            each.calls = 0
            stack.callback(setattr, each, "failures", 0)
        yield patch


def scenario_of(target):
    return next(scenario for part, scenario in SCENARIOS.items() if part in target)


def is_any(target, parts):
    return any(part in target for part in parts)


def check(target, drift, warned, monkeypatch):
    """Returns the warnings."""
    name, scenario = f"kept {uuid.uuid4()}", scenario_of(target)
    for module in (activate.caches, activate.outer_caches):
        monkeypatch.setattr(module, "code_version", lambda: name)  # so the caches start without it
    with drift as patch:
        if target.endswith("_call_impl"):
            activate.eager_modules.require_interception()
        found, expected = scenario(name)
        calls = patch.calls
    warnings = warned()
    assert len(warnings) <= 1 and all(
        re.search("not as expected|backend does not", each) for each in warnings
    )
    assert found == expected or warnings or is_any(target, UNOBSERVABLE)
    assert {*"/".join(found).split("/")} <= {
        "",
        *"/".join(expected).replace("7", "{}").split("/"),
        *"/".join(expected).split("/"),
    }
    if warnings and scenario is INDUCTOR:
        fallbacks._losses.clear()  # as in a later process
        found, expected = scenario(name)
        assert found == expected, "code without its ranges came back from a cache"
    return warnings, calls


def counting(calls, function):
    @functools.wraps(function)
    def counted(*args, **kwargs):
        calls.append(None)
        return function(*args, **kwargs)

    return counted


HOOKED = [target for target in TARGETS if not is_any(target, REPLACED)]


@pytest.mark.parametrize("target", HOOKED)
def test_a_new_keyword(target, warned, monkeypatch):
    made, arrived = [], []
    drift = changed(
        target,
        lambda original: counting(arrived, lambda *args, novel, **kwargs: original(*args, **kwargs)),
        lambda ours, _: counting(made, lambda *args, **kwargs: ours(*args, novel=1, **kwargs)),
    )
    warnings, calls = check(target, drift, warned, monkeypatch)
    assert warnings == [] and len(arrived) <= len(made) == calls and (calls or is_any(target, MAY_GO_UNUSED))


@pytest.mark.parametrize("target", HOOKED)
def test_other_arguments_altogether(target, warned, monkeypatch):
    made, arrived = [], []
    drift = changed(
        target,
        lambda original: counting(arrived, lambda *, packed: original(*packed[0], **packed[1])),
        lambda ours, _: counting(made, lambda *args, **kwargs: ours(packed=(args, kwargs))),
    )
    warnings, _ = check(target, drift, warned, monkeypatch)
    takes_none = not inspect.getfullargspec(hook_of(target)).args
    assert len(arrived) == len(made) and len(warnings) == (bool(made) and not takes_none)


def hook_of(target):
    (patch,) = (patch for patch in patches.installed() if patch.target == target)
    return inspect.getclosurevars(patch._replace).nonlocals["hook"]


@pytest.mark.parametrize("target", TARGETS)
def test_it_is_no_longer_used(target, warned, monkeypatch):
    check(target, changed(target, lambda original: original, lambda _, theirs: theirs), warned, monkeypatch)


@pytest.mark.parametrize("method", ["__init__", "enter", "leave", "close", "tag", "prepare_graph"])
def test_a_trace_that_fails_costs_only_the_ranges(method, warned, monkeypatch):
    def model(x):
        with R("first"):
            x = x @ x
            torch._dynamo.graph_break()
            range_push("pushed")
            x = R("decorated")(lambda x: x @ x)(x)
            range_pop()
        return x @ x

    monkeypatch.setattr(Trace, method, None)
    assert_close(compiled(model, "eager")(2 * torch.eye(2)), 256 * torch.eye(2))
    range_pop()
    assert take_counts().keys() <= {"first", "first/pushed"} and len(warned()) == 1


def test_a_model_without_ranges_is_not_affected_by_a_failure():
    fallbacks._losses[fallbacks.INNER_RANGES] += 1
    counters, factor = torch._dynamo.utils.counters, uuid.uuid4().int % 997 + 2
    for _ in range(2):
        hits = counters["inductor"]["fxgraph_cache_hit"]
        assert counts_of(compiled(lambda x: x @ x, "inductor"), (torch.eye(factor),)) == {}
    assert counters["inductor"]["fxgraph_cache_hit"] == hits + 1


USE = PROGRAMS / "hides_a_private_name.py"


@pytest.mark.fresh
@pytest.mark.modes("on")
@pytest.mark.parametrize(
    "name",
    [
        "torch.autograd.profiler:_is_profiler_enabled",
        "torch.autograd:_record_function_with_args_enter",
        "torch._C:_len_torch_dispatch_stack",
        "torch._C:_current_autograd_node",
        "torch._C._dynamo.eval_frame:set_eval_frame",
        "torch._dynamo.comptime:comptime",
        "torch._dynamo.source:LocalSource",
    ],
)
def test_a_private_name_that_is_gone(name):
    done = processes.run(USE, name, COMPAT_NVTX_TIMING="1", warns=True)
    (warning,) = processes.warnings_in(done)
    assert "not as expected" in warning
