"""Emit ranges for backends that run the FX graph's Python code, such as ``eager`` and ``aot_eager``."""

import operator
import re
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ...internals.flags import is_exporting
from ...internals.patches import Hook, Instead, around
from ..dynamo import compile_time, decorated, module_variable, tracing
from ..plan import outcome, python, runtime, tags
from ..plan.attribution import is_free, tag_of_work
from ..plan.plan import Plan, cuda_devices, device_of, find_boundaries
from ..plan.sharing import is_region, is_region_call, share_regions, subgraphs_of
from . import export

_STAGE = "the FX backends"
_NODE_COMMENT = re.compile(r"# COUNTER: (\d+)")
_ENCLOSING = "_compat_nvtx_enclosing"
_WHOLE = object()


def _tag_of(node: Any, module: Any) -> str | None:
    """Return the tag to open around a node, or None if its neighbors should decide."""
    called = operator.attrgetter(node.target)(module) if node.op == "call_module" else None
    if called is not None and (tags.KEY not in node.meta or _opens_ranges(called)):
        # A piece of a split graph opens all of its ranges itself.
        return tags.OUTSIDE
    if _is_regional_inductor_call(node):
        # A region that the backend passed to Inductor also opens its own ranges.
        return tags.OUTSIDE
    # Export moves the ops under `no_grad` or `autocast` into a subgraph. The tag of its call is not reliable,
    # so use the ranges that those ops have in common.
    if str(node.target).startswith("wrap_with"):
        inside = {each.meta.get(tags.KEY) for graph in subgraphs_of(node) for each in tags.nodes_of(graph)}
        if paths := [path for tag in filter(None, inside) for path in tags.decode(tag)]:
            return tags.encode([tags.common_start(paths)])
    return None if is_free(node) else tag_of_work([node])


def _is_regional_inductor_call(node: Any) -> bool:
    module = getattr(node.target, "__globals__", {}).get("__name__", "")
    return bool(module.startswith("torch.fx.passes.regional_inductor"))


def is_backward(module: Any) -> bool:
    return any(node.op == "placeholder" and node.name.startswith("tangents") for node in module.graph.nodes)


def run_as_a_whole(module: Any) -> None:
    """Stop a subgraph from opening its own ranges, so that it runs inside those of its call."""
    setattr(type(module), _ENCLOSING, _WHOLE)


def _opens_ranges(module: Any) -> bool:
    return isinstance(module, torch.fx.GraphModule) and getattr(type(module), _ENCLOSING, None) is not _WHOLE


def may_hold_ranges(module: Any) -> bool:
    return _opens_ranges(module) and _is_code_of_graph(type(module).forward, module)


def plans_of(module: Any, *, backward: bool, has_backward: bool) -> dict[int, Plan]:
    """Map the index of each node that follows a boundary to the plan up to that boundary.

    Key -1 holds the empty plan. This also records on each subgraph which ranges surround its call.
    """
    nodes = list(module.graph.nodes)
    work = [index for index, node in enumerate(nodes) if node.op.startswith("call_")]
    plan = Plan(backward=backward, has_backward=has_backward, switches_streams=True, records_gradients=True)
    if (caller := getattr(type(module), _ENCLOSING, None)) is not None:
        plan = plan._replace(enclosing=caller[0], backward=caller[1], has_backward=False)
    devices = cuda_devices((device_of(nodes[index]) for index in work), module.graph)
    boundaries = find_boundaries([_tag_of(nodes[index], module) for index in work], devices, plan.enclosing)
    plans, calls = {-1: plan}, Counter(each for index in work for each in subgraphs_of(nodes[index]))
    for kernel, index in enumerate(work):
        if kernel in boundaries:
            plans[index] = plan = plan.with_boundary(*boundaries[kernel])
        for subgraph in subgraphs_of(nodes[index]):
            caller = plan.tags[-1] if plan.tags else plan.enclosing, plan.backward
            if is_region(subgraph) and is_region_call(nodes[index]):
                setattr(type(subgraph), _ENCLOSING, (tags.OUTSIDE, plan.backward))
            else:
                _note_caller(subgraph, module, caller, calls[subgraph])
    return plans


def forward_with_ranges(module: Any, *, backward: bool, has_backward: bool) -> Callable[..., Any]:
    """Return a ``forward`` function for the module's graph, with the range code inserted."""
    nodes, spelling = list(module.graph.nodes), python.Python()
    plans = plans_of(module, backward=backward, has_backward=has_backward)
    pending = {index: spelling.boundary(plan) for index, plan in plans.items() if plan.tags}

    def insert(body: list[str]) -> list[str]:
        lines = _as_lines(spelling.opening())
        for line in body:
            if comment := _NODE_COMMENT.match(line):
                lines += _as_lines(pending.pop(int(comment[1]), []))
                if nodes[int(comment[1])].op == "output":
                    lines += _as_lines(spelling.closing())
            lines.append(line)
        return lines

    def transformer(current: Any) -> Callable[[list[str]], list[str]]:
        return lambda body: insert(current(body) if current else body)

    with module.graph.on_generate_code(transformer):
        code = module.graph.python_code(root_module="self")
    if pending or spelling.closing()[0] not in code.src:
        raise RuntimeError("FX no longer numbers the nodes in its code")
    source = "\n".join([code.src, *spelling.definition(plans[max(plans)])])
    return runtime.unwinding(torch.fx.graph_module._forward_from_src(source, code.globals))


def _as_lines(lines: list[str]) -> list[str]:
    return [f"{line}\n" for line in lines]


def _note_caller(subgraph: Any, module: Any, caller: tuple[str | None, bool], calls: int) -> None:
    """Record the ranges around a subgraph's call.

    A subgraph with several callers has only the first one's tags, so it opens no ranges of its own.
    """
    is_shared = calls > 1 or getattr(type(subgraph), _ENCLOSING, caller) != caller
    setattr(type(subgraph), _ENCLOSING, _WHOLE if is_shared else caller)
    if is_shared:
        outcome.warn_of_subgraph(subgraph, module.graph)


def _is_code_of_graph(forward: Any, module: Any) -> bool:
    """Return whether ``forward`` matches the graph. A backend may have replaced or edited either one."""
    code = module.graph.python_code(root_module="self")
    return hasattr(forward, "__code__") and bool(
        forward.__code__ == torch.fx.graph_module._forward_from_src(code.src, code.globals).__code__
    )


@around(
    "torch._dynamo.output_graph:OutputGraph.call_user_compiler",
    purpose="write ranges into a graph module that a backend returns",
    cause="Dynamo has no hook after its backend",
    stage=_STAGE,
)
def after_backend(output: Any, gm: Any, *_: object, **__: object) -> Hook:
    """Prepare the tags for Dynamo's backend, and add ranges if it returns a plain graph module."""
    tracing.require_finished(output, gm)
    compile_time.require_timed_compilation()
    module_variable.require_seen_calls(gm)
    if not tags.has_tags(gm):
        return None
    share_regions(gm)
    outcome.notes().tagged = True
    export.carry_tags_of(gm)
    if not (output.export or is_exporting()):
        decorated.judge_the_wrapped.require_a_call()
    compiled = yield
    # Unless a cache may have served the graph, `after_aot_eager` must have run. Without it, forward ranges
    # may still appear and hide the loss of the backward ranges.
    if getattr(output.compiler_fn, "_compiler_name", None) == "aot_eager" and not outcome.notes().keyed:
        after_aot_eager.require_a_call()
    module = compiled.__self__ if isinstance(compiled, types.MethodType) else compiled
    if output.export or not isinstance(module, torch.fx.GraphModule) or not tags.has_tags(module):
        return None
    module.code  # noqa: B018  (a lazy module generates its code now)
    is_own_forward = module is not compiled and compiled.__name__ != "_lazy_forward"
    plain = compiled.__func__ if is_own_forward else type(module).forward
    if not _is_code_of_graph(plain, module):
        return None
    # FX gives each graph module its own class, so this affects no other module. Replacing only `forward`
    # keeps whatever else the backend set up, such as hooks.
    type(module).forward = forward_with_ranges(module, backward=False, has_backward=False)
    return Instead(types.MethodType(type(module).forward, module)) if is_own_forward else None


@around(
    "torch._dynamo.backends.debugging:boxed_nop",
    purpose="write ranges into the graphs of aot_eager",
    cause="aot_eager calls a graph's code directly, past the module",
    stage=_STAGE,
)
def after_aot_eager(fx_g: Any, *_: object, **__: object) -> Hook:
    """Make the function that ``aot_eager`` returns call a ``forward`` with ranges."""
    backward = is_backward(fx_g)
    if not outcome.receive(fx_g, backward=backward):
        return None
    compiled = yield
    if not isinstance(compiled, types.FunctionType):
        outcome.warn_missing("aot_eager's graphs are being stored in a cache, as graphs")
        return None
    forward = types.MethodType(forward_with_ranges(fx_g, backward=backward, has_backward=not backward), fx_g)
    for cell in compiled.__closure__ or ():
        if isinstance(cell.cell_contents, types.MethodType) and cell.cell_contents.__self__ is fx_g:
            cell.cell_contents = forward
            return None
    takes_a_list = type(fx_g.graph._codegen).__name__ == "_BoxedCodeGen"

    # Up to torch 2.9 the backend interprets the graph, so there is no `forward` to swap. Running the graph's
    # code instead gives the same result.
    def run(inputs: list[Any]) -> Any:
        return forward(inputs) if takes_a_list else forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return Instead(run)


PATCHES = (after_backend, after_aot_eager)
