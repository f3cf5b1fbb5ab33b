"""Hook the two Dynamo events that drive a ``Trace``: creating a node and finishing a graph."""

from typing import Any

from ...internals.patches import Hook, around
from ..plan import outcome, tags
from .trace import Trace

_STAGE = "tracing"


@around(
    "torch._dynamo.output_graph:SubgraphTracer.create_proxy",
    purpose="tag each new node",
    cause="Dynamo has no hook for a new node, and torch.fx.traceback.annotate changes which nodes are merged",
    stage=_STAGE,
)
def tag_node(tracer: Any, *_: object, **__: object) -> Hook:
    node = (yield).node
    output = tracer.output_graph
    if trace := Trace.of(output) if tags.KEY in node.meta else Trace.find(output):
        trace.tag(node)
    return None


@around(
    "torch._dynamo.output_graph:OutputGraph.compile_subgraph",
    purpose="write the code that runs before and after a graph",
    cause="Dynamo's bytecode hooks run when the sources of a name can no longer be loaded",
    stage=_STAGE,
)
def finish_graph(output: Any, *_: object, **__: object) -> Hook:
    trace = Trace.find(output)
    if trace is None:
        return None
    trace.is_finished = True
    if output.count_calls():
        tag_node.require_a_call()
    has_work = trace.prepare_graph()
    yield
    trace.code.finish(unchecked=has_work and not outcome.notes().accounted_for)
    return None


def require_finished(output: Any, module: Any) -> None:
    """Take the tags off a graph that has reached its backend, unless they can be trusted."""
    trace = Trace.find(output)
    if trace and not trace.is_finished:
        finish_graph.fail("it finished a graph without passing our hook")
    if trace and not trace.has_true_tags:
        for node in tags.nodes_of(module):
            node.meta.pop(tags.KEY, None)


PATCHES = (tag_node, finish_graph)
