"""Keep each region call's ranges when Dynamo reuses, deduplicates or inlines the region."""

import sys
from typing import Any

import torch

from ...internals.patches import Hook, around
from ..plan import sharing, tags
from ..plan.outcome import cannot_follow
from .trace import Trace

_STAGE = "shared regions"


@around(
    "torch._dynamo.variables.invoke_subgraph:stamp_out_subgraph",
    purpose="give a further call of a nested_compile_region its own ranges",
    cause="Dynamo repeats the first call with other sources, and traces nothing",
    since=(2, 13),
    stage=_STAGE,
)
def repeat_call(tx: Any, fingerprint: Any, cached: Any, *_: object, **__: object) -> None:
    if trace := Trace.find(tx.output):
        pairs = zip(cached.arg_sources, fingerprint.arg_sources, strict=False)
        moved = {old: new for old, new in pairs if old is not None and new is not None}
        cache = tx.output.tracing_context.hop_dispatch_set_cache.get_cache(
            torch.ops.higher_order.invoke_subgraph
        )
        by_hash = (entry for each in cache.subgraph_reuse_key_cache.values() for entry in each.values())
        trace.regions.repeat(
            cached.body_gmod.graph,
            lambda old: old.clone(lambda each: moved.get(each, each)),
            is_guarded=not any(entry is cached for entry in by_hash),
            in_checkpoint=trace.is_in_checkpoint(),
        )


@around(
    "torch._dynamo.graph_deduplication:_replace_region_with_subgraph",
    purpose="keep the ranges of the nodes that deduplication replaces with a call",
    cause="the subgraph has the metadata of the first of the equal regions, and the call has none",
    stage=_STAGE,
)
def deduplicate(graph: Any, region: list[Any], subgraph: Any, *_: object, **__: object) -> Hook:
    if not all(tags.KEY in node.meta for node in region):
        return None
    around_it = tags.common_start([sharing.path_of(node) for node in region])
    places, calls = [sharing.place_of(node, around_it) for node in region], set(subgraph.users)
    yield
    output = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx().output
    copies = [node for node in output.nn_modules[subgraph.target].graph.nodes if node.op.startswith("call_")]
    inside = dict(zip((node for node in copies if tags.KEY in node.meta), places, strict=True))
    for call in set(subgraph.users) - calls:
        call.meta.update({tags.KEY: tags.encode([around_it]), sharing.INSIDE: inside})
    return None


@around(
    "torch._higher_order_ops.passes.inline_invoke_subgraph:inline_invoke_subgraph_nodes",
    purpose="give each inlined copy of a region the ranges of its call",
    cause="every copy gets the metadata of the first call",
    since=(2, 13),
    stage=_STAGE,
)
def inline(gm: Any, calls: list[Any], *_: object, **__: object) -> Hook:
    if not any(tags.KEY in call.meta for call in calls):
        return None
    regions = [sharing.subgraphs_of(call)[0] for call in calls]
    origins = [
        (sharing.path_of(call), regions.count(region) > 1)
        for call, region in zip(calls, regions, strict=True)
        for node in region.graph.nodes
        if node.op.startswith("call_")
    ]
    before = set(gm.graph.nodes)
    yield
    copies = (node for node in gm.graph.nodes if node not in before and node.op.startswith("call_"))
    for copy, (call, has_other_copies) in zip(copies, origins, strict=True):
        nodes = [copy]
        for subgraph in () if sharing.is_region_call(copy) else sharing.subgraphs_of(copy):
            if not has_other_copies:
                nodes += sharing.work_of(subgraph.graph)
            elif sharing.forget_ranges_in(subgraph):
                cannot_follow("the inlined copies of a region share a subgraph")
        for node in nodes:
            # Without arguments, the ranges inside the region are unknown.
            has_arguments = call and call[-1].arguments
            node.meta[tags.KEY] = tags.encode(
                [sharing.filled(sharing.path_of(node), call) if has_arguments else call]
            )
    return None


PATCHES = (repeat_call, deduplicate, inline)
