"""What a compiler made of a model, in a form that can be compared with the twin's."""

import dataclasses

import torch
import torch._dynamo
from torch.testing import assert_close

from compat_nvtx.audit import audit


def ops(graph_module):
    return [
        type(module.get_submodule(node.target)).__name__
        if node.op == "call_module"
        else getattr(node.target, "__name__", str(node.target))
        for module in graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if node.op.startswith("call_")
    ]


@dataclasses.dataclass
class Observation:
    graphs: list
    graphs_after_each_call: list
    results: list


def observe(build, backend="eager", fullgraph=False, **options):
    """Compile ``build()``'s model, make its calls, and take gradients."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    seen = Observation([], [], [])

    def recording(graph_module, inputs):
        seen.graphs.append(ops(graph_module))
        return torch._dynamo.lookup_backend(backend)(graph_module, inputs)

    model, calls = build()
    models = model if isinstance(model, list) else [model]
    for each in models:
        compiled = torch.compile(each, backend=recording, fullgraph=fullgraph, **options)
        for args in calls:
            output = compiled(*args)
            seen.results.append(output.detach())
            if output.requires_grad:
                leaves = [args[0], *(each.parameters() if isinstance(each, torch.nn.Module) else ())]
                leaves = [leaf for leaf in leaves if leaf.requires_grad]
                seen.results.extend(torch.autograd.grad(output.sum(), leaves, allow_unused=True))
            seen.graphs_after_each_call.append(len(seen.graphs))
    return seen


def assert_same(seen, twin):
    assert twin.graphs, "the twin compiled nothing, so the comparison is empty"
    assert seen.graphs == twin.graphs
    assert seen.graphs_after_each_call == twin.graphs_after_each_call
    assert_close(seen.results, twin.results, rtol=0, atol=0)


def explain(build):
    torch._dynamo.reset()
    model, calls = build()
    found = torch._dynamo.explain(model[0] if isinstance(model, list) else model)(*calls[0])
    return found.graph_break_count, found.graph_count, found.op_count


def verdict(build):
    torch.manual_seed(0)
    model, calls = build()
    report = audit(model[0] if isinstance(model, list) else model, calls[0], more_inputs=calls[1:])
    counted = {name: len(getattr(report, name)) for name in ("breaks", "fallbacks", "recompiles")}
    return counted | {
        name: getattr(report, name) for name in ("ok", "graph_count", "captured_ops", "eager_ops")
    }
