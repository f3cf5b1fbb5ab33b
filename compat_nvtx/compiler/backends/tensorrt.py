"""Emit ranges for a module that Torch-TensorRT has compiled. An engine counts as one fused kernel."""

from typing import Any

import torch

from ...internals.patches import Hook, around
from ...labels import Label
from ...listeners.nvtx.emitters import emitter_for_label
from ..plan import module_ranges, outcome, rewrites, tags
from ..plan.attribution import tag_of_work
from ..plan.plan import Plan
from ..plan.targets import Slots, ranges_for
from . import eager_modules, fx
from .retracing import carrying

PACKAGE = "torch_tensorrt.dynamo"
STAGE = "Torch-TensorRT"
RETRACE = f"{PACKAGE}.backend.backends:aot_export_joint_simple"
COMPILE = f"{PACKAGE}._compiler:compile_module"


def is_engine_call(node: Any) -> bool:
    return node.op == "call_module" and "_run_on_acc" in node.target


def engine_name(module: torch.nn.Module) -> str:
    """Return the range path for an engine that holds all of ``module``, e.g. ``block/mixed: attn + mlp``."""
    tag = tag_of_work(tags.nodes_of(module)) or tags.OUTSIDE
    return "/".join(label.shown_name for _, label in ranges_for(Plan(), tag, Slots()))


# Each Torch-TensorRT release requires the same version of torch, so `until` can use torch's version.
@around(
    RETRACE,
    until=(2, 15),
    purpose="carry tags through a backend that traces the graph again",
    cause="Torch-TensorRT traces the graph's code, which has no metadata",
    stage=STAGE,
)
def carry_tags(func: Any, *_: object, **__: object) -> Hook:
    if isinstance(func, torch.fx.GraphModule) and tags.has_tags(func):
        with carrying(func):
            yield
    return None


watch_lowering = around(
    f"{PACKAGE}.lowering.passes._aten_lowering_pass:post_lowering",
    purpose="keep tags true through graph passes",
    cause="lowering passes copy one node's metadata over another's",
    stage=STAGE,
)(rewrites.watch_passes)


def _tag_engine_calls(*_: object, **__: object) -> Hook:
    result = yield
    module = result[0] if isinstance(result, tuple) else result
    for node in filter(is_engine_call, module.graph.nodes) if tags.has_tags(module) else ():
        engine = module.get_submodule(node.target)
        node.meta[tags.KEY] = tag_of_work(tags.nodes_of(engine)) or tags.OUTSIDE
        # With `dryrun`, these subgraphs run in place of the engine, and must show the same ranges.
        for graph in tags.graphs_in(engine):
            fx.run_as_a_whole(graph)
    return None


_PARTITIONERS = [
    around(
        f"{PACKAGE}.{target}",
        purpose="tag the call of each engine",
        cause="the partitioner gives an engine's call none of its nodes' metadata",
        stage=STAGE,
    )(_tag_engine_calls)
    for target in (
        "partitioning:fast_partition",
        "partitioning:global_partition",
        "partitioning._resource_partitioner:resource_partition",  # not in Torch-TensorRT 2.9
    )
]


@around(
    COMPILE,
    purpose="check that each engine's call has its ranges",
    cause="Torch-TensorRT has no hook after it compiles a module",
    stage=STAGE,
)
def check_engines(gm: Any, *_: object, **__: object) -> Hook:
    if not tags.has_tags(gm):
        return None
    name = engine_name(gm)
    compiled = yield
    outcome.notes().accounted_for = True
    if isinstance(compiled, torch.fx.GraphModule):
        if any(tags.KEY not in node.meta for node in filter(is_engine_call, compiled.graph.nodes)):
            check_engines.fail("it built an engine without passing our hook")
    elif name:  # with `require_full_compilation`, there may be no graph around the engine
        eager_modules.intercept_calls.install()
        module_ranges.claim(compiled, emitter_for_label(Label(name)))
    return None


PATCHES = (carry_tags, watch_lowering, *_PARTITIONERS, check_engines)
