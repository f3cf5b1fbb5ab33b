"""Tag the graph that compiled autograd captures from a backward pass."""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ...internals import autograd
from ...internals.patches import around
from ..plan import compiled_passes, sharing, tags
from ..plan.outcome import cannot_follow

_INSTANCE = "torch._dynamo.compiled_autograd:AutogradCompilerInstance"
_STAGE = "compiled autograd"
_LOSS = "compiled autograd will show no backward ranges"
_STARTS = "_compat_nvtx_starts"


@around(
    f"{_INSTANCE}.set_node_origin",
    purpose="note which of autograd's nodes the next ops of a captured backward pass belong to",
    cause="the ops record their origin only as the text of a stack trace",
    stage=_STAGE,
    loss=_LOSS,
)
def note_origin(capture: Any, node_name: str, *_: object, **__: object) -> None:
    last = next(iter(reversed(capture.fx_tracer.graph.nodes)))
    vars(capture).setdefault(_STARTS, []).append((last, node_name))


@around(
    f"{_INSTANCE}.end_capture",
    purpose="tag a captured backward pass",
    cause="compiled autograd has no hook before it reorders and compiles its graph",
    stage=_STAGE,
    loss=_LOSS,
)
def tag_pass(capture: Any, *_: object, **__: object) -> None:
    """Tag the captured ops with parameters, which each backward pass fills with its own ranges."""
    nodes = list(capture.fx_tracer.graph.nodes)
    pasted = {node: node.meta.pop(tags.KEY) for node in nodes if tags.KEY in node.meta}
    if (running := compiled_passes.running()) is None:
        return
    origins = _origins(nodes, vars(capture).get(_STARTS, []), [each.name() for each in running.nodes])
    has_tags = {origins.get(node) for node in pasted}
    if any(autograd.saved_on(each) and index not in has_tags for index, each in enumerate(running.nodes)):
        cannot_follow("compiled autograd was given a backward graph from a cache, which has no tags")
    found = {
        node: [(origin, path) for path in tags.decode(pasted.get(node, tags.OUTSIDE))]
        for node, origin in origins.items()
    }
    places = list(dict.fromkeys(place for each in found.values() for place in each))
    number = compiled_passes.register(places)
    parameters = {
        place: tags.Scope(index, None, None, parameter_of=number) for index, place in enumerate(places)
    }
    for node, own in found.items():
        node.meta[tags.KEY] = tags.encode((parameters[place],) for place in own)
        for subgraph in sharing.subgraphs_of(node, capture.fx_tracer.root):
            if len(set(tags.scopes_of(subgraph))) > 1:
                cannot_follow("compiled autograd runs a subgraph, such as a shared region, as a whole")
    compile_graph = capture.compiler_fn
    capture.compiler_fn = lambda module: compile_graph(_keeping_tags(module))


def _origins(nodes: list[Any], starts: list[tuple[Any, str]], names: list[str]) -> dict[Any, int]:
    """Map each op to the index of its autograd node in ``names``, omitting ops that store a gradient.

    ``starts`` has, for each autograd node, the last FX node before its ops, and its name.
    """
    origin_after: dict[Any, int | None] = {}
    seen = 0
    for last, name in starts:
        is_next = names[seen : seen + 1] == [name]
        origin_after[last] = seen if is_next else None
        seen += is_next
    if seen < len(names):
        raise RuntimeError("it runs autograd's nodes in another order")
    found, origin = {}, None
    for node in nodes:
        if origin is not None and node.op.startswith("call_"):
            found[node] = origin
        origin = origin_after.get(node, origin)
    return found


def _keeping_tags(module: Any) -> Any:
    """Register ``module`` as the origin of its code, so that Dynamo copies its nodes' tags. Return it."""
    contexts = sys.modules["torch._dynamo.code_context"].code_context
    contexts.get_context(module.forward.__code__)["orig_graphmodule"] = weakref.ref(module)
    return module


@contextlib.contextmanager
def _checking_capture(_: object) -> Iterator[None]:
    calls = note_origin.calls
    yield
    if note_origin.calls > calls:
        tag_pass.require_a_call()


autograd.wrap_each_pass(_checking_capture)
PATCHES = (note_origin, tag_pass)
