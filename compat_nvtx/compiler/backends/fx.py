"""Ranges for the backends that run the FX graph's own code: ``eager``, ``aot_eager`` and their like."""

import re
import types
from collections.abc import Callable
from typing import Any

import torch

from ...internals.flags import is_exporting
from ...internals.patches import Hook, Instead, around
from ..dynamo import decorated, module_variable, tracing
from ..plan import outcome, python, runtime, tags
from ..plan.attribution import is_free, tag_of_work
from ..plan.plan import Plan, cuda_devices, device_of, find_boundaries

_STAGE = "the FX backends"
_NODE_COMMENT = re.compile(r"# COUNTER: (\d+)")
_NAME, _RUN = "_nvtx_plan", "_nvtx"


def _forward_with_ranges(module: Any, *, backward: bool, has_backward: bool) -> Callable[..., Any]:
    """The code of the module's graph, with our lines in it."""
    nodes = list(module.graph.nodes)
    work = [index for index, node in enumerate(nodes) if node.op.startswith("call_")]
    found = [None if is_free(nodes[index]) else tag_of_work([nodes[index]]) for index in work]
    plan, pending = Plan(backward=backward, has_backward=has_backward, switches_streams=True), {}
    devices = cuda_devices((device_of(nodes[index]) for index in work), module.graph)
    for kernel, boundary in find_boundaries(found, devices).items():
        plan = plan.with_boundary(*boundary)
        pending[work[kernel]] = python.boundary(plan, _RUN)

    def insert(body: list[str]) -> list[str]:
        lines = [f"{python.opening(_NAME, _RUN)}\n"]
        for line in body:
            if comment := _NODE_COMMENT.match(line):
                if int(comment[1]) in pending:
                    lines += (f"{each}\n" for each in pending.pop(int(comment[1])))
                elif nodes[int(comment[1])].op == "output":
                    lines.append(f"{python.closing(_RUN)}\n")
            lines.append(line)
        return lines

    def transformer(current: Any) -> Callable[[list[str]], list[str]]:
        return lambda body: insert(current(body) if current else body)

    with module.graph.on_generate_code(transformer):
        code = module.graph.python_code(root_module="self")
    if pending or python.closing(_RUN) not in code.src:
        raise RuntimeError("FX no longer numbers the nodes in its code")
    for child in module.children():
        outcome.warn_of_subgraph(child, module.graph)
    source = "\n".join([code.src, *python.definition(plan, _NAME)])
    return runtime.unwinding(torch.fx.graph_module._forward_from_src(source, code.globals))


def _is_code_of_graph(forward: Any, module: Any) -> bool:
    """False if the backend has put other code in its place, or has edited the graph and not the code."""
    code = module.graph.python_code(root_module="self")
    return bool(forward.__code__ == torch.fx.graph_module._forward_from_src(code.src, code.globals).__code__)


@around(
    "torch._dynamo.output_graph:OutputGraph.call_user_compiler",
    purpose="write ranges into a graph module that a backend returns",
    stage=_STAGE,
)
def after_backend(output: Any, gm: Any, *_: object, **__: object) -> Hook:
    tracing.require_finished(output, gm)
    module_variable.require_seen_calls(gm)
    if not tags.has_tags(gm):
        return None
    outcome.notes().tagged = True
    if not (output.export or is_exporting()):
        decorated.judge_the_wrapped.require_a_call()
    compiled = yield
    module = compiled.__self__ if isinstance(compiled, types.MethodType) else compiled
    if output.export or not isinstance(module, torch.fx.GraphModule) or not tags.has_tags(module):
        return None
    module.code  # noqa: B018  (a lazy module generates its code now)
    is_own_forward = module is not compiled and compiled.__name__ != "_lazy_forward"
    plain = compiled.__func__ if is_own_forward else type(module).forward
    if not _is_code_of_graph(plain, module):
        return None
    # Each graph module has a class of its own. All else that the backend did, such as hooks, stays.
    type(module).forward = _forward_with_ranges(module, backward=False, has_backward=False)
    return Instead(types.MethodType(type(module).forward, module)) if is_own_forward else None


@around(
    "torch._dynamo.backends.debugging:boxed_nop",
    purpose="write ranges into the graphs of aot_eager",
    stage=_STAGE,
)
def after_aot_eager(fx_g: Any, *_: object, **__: object) -> Hook:
    inputs = (node for node in fx_g.graph.nodes if node.op == "placeholder")
    backward = any(node.name.startswith("tangents") for node in inputs)
    if not outcome.receive(fx_g, backward=backward):
        return None
    compiled = yield
    if not isinstance(compiled, types.FunctionType):
        outcome.warn_missing("aot_eager's graphs are being stored in a cache, as graphs")
        return None
    forward = types.MethodType(_forward_with_ranges(fx_g, backward=backward, has_backward=not backward), fx_g)
    for cell in compiled.__closure__ or ():
        if isinstance(cell.cell_contents, types.MethodType) and cell.cell_contents.__self__ is fx_g:
            cell.cell_contents = forward
            return None
    takes_a_list = type(fx_g.graph._codegen).__name__ == "_BoxedCodeGen"

    # Older releases interpret the graph, which does the same.
    def run(inputs: list[Any]) -> Any:
        return forward(inputs) if takes_a_list else forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return Instead(run)


PATCHES = (after_backend, after_aot_eager)
