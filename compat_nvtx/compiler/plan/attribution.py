"""Decide which ranges a kernel, or a rewritten node, belongs to."""

import operator
import re
from collections.abc import Iterable
from typing import Any

from . import tags

LOST_ORIGINS = "_compat_nvtx_origins"
"""The attribute for those of an operation that Inductor has replaced without them."""
_ANCHOR = re.compile(
    r"(^|[._])(add|b|badd)?b?mm(_|\.|$)|matmul|linear|conv(olution|[123]d|_transpose)|attention"
)
_FREE = re.compile(r"aten\.(_unsafe_view|reshape|sym_size|sym_stride|sym_numel)\.")


def is_anchor(node: Any) -> bool:
    """A matmul, a convolution or an attention: so costly that what it absorbs does not matter."""
    return bool(_ANCHOR.search(str(node.target)))


def is_free(node: Any) -> bool:
    """A view moves no data, so it does not make a kernel mixed."""
    target = node.target
    return target is operator.getitem or bool(getattr(target, "is_view", False) or _FREE.match(str(target)))


def _tagged(nodes: Iterable[Any]) -> list[Any]:
    return [node for node in nodes if getattr(node, "op", "").startswith("call_") and tags.KEY in node.meta]


def tag_of_work(nodes: Iterable[Any]) -> str | None:
    """The tag for one kernel that does the work of all these nodes."""
    tagged = _tagged(nodes)
    working = [node for node in tagged if not is_free(node)] or tagged
    return tags.merge(node.meta[tags.KEY] for node in working) or None


def tag_of_replacement(matched: Iterable[Any]) -> str | None:
    tagged = _tagged(matched)
    return tag_of_work([node for node in tagged if is_anchor(node)] or tagged)


def tags_of_kernels(kernels: list[Any], all_kernels: list[Any], graph: Any) -> list[str | None]:
    """The tag of each of ``kernels``, which are nodes of Inductor's scheduler for the FX ``graph``."""
    order, calls = _library_calls(all_kernels, graph)
    done_elsewhere = set(calls.values())
    return [
        tag_of_work(
            [calls[id(kernel)]] if id(kernel) in calls else _fused_nodes(kernel, order, done_elsewhere)
        )
        for kernel in kernels
    ]


def work_of_kernels(kernels: list[Any], graph: Any) -> dict[int, tuple[list[Any], list[Any]]]:
    """For the id of each kernel, the nodes that it computes, and those that it is there for.

    The two differ for a kernel that only copies, as when it lays out the input of a library call.
    """
    order, calls = _library_calls(kernels, graph)
    done_elsewhere, found = set(calls.values()), {}
    for kernel in kernels:
        nodes = set() if kernel.is_extern() else _fused_nodes(kernel, order, done_elsewhere)
        own = {node for node in nodes - done_elsewhere if node.op.startswith("call_") and not is_free(node)}
        own |= {calls[id(kernel)]} if id(kernel) in calls else set()
        done_elsewhere.update(filter(is_anchor, own))
        found[id(kernel)] = sorted(own, key=order.__getitem__), sorted(own or nodes, key=order.__getitem__)
    return found


def _library_calls(kernels: list[Any], graph: Any) -> tuple[dict[Any, int], dict[int, Any]]:
    """The position of each node, and the node that each kernel is a call of, for those that are."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    return order, {
        id(kernel): call for kernel in kernels if (call := _library_call(kernel, order)) is not None
    }


def _origins(part: Any, order: dict[Any, int]) -> set[Any]:
    """Those that are not in ``order`` belong to the call of this subgraph."""
    origins = () if part.node is None else getattr(part.node, LOST_ORIGINS, None) or part.node.get_origins()
    return {origin for origin in origins if origin in order}


def _library_call(kernel: Any, order: dict[Any, int]) -> Any:
    """The op that was lowered to an extern kernel or a template; other origins only made its inputs."""
    for part in kernel.get_nodes():
        if part.is_extern() or part.is_template():
            origins = (origin for origin in _origins(part, order) if origin.target is not operator.getitem)
            return max(origins, key=order.__getitem__, default=None)
    return None


def _fused_nodes(kernel: Any, order: dict[Any, int], done_elsewhere: set[Any]) -> set[Any]:
    """Origins can reach back through a library call, whose result the kernel only reads."""
    fused: set[Any] = set()
    for part in kernel.get_nodes():
        origins = _origins(part, order)
        pending = [origin for origin in origins if origins.isdisjoint(origin.users)]
        own = set(pending)
        while pending:
            reached = origins.intersection(pending.pop().all_input_nodes) - done_elsewhere - own
            own |= reached
            pending += reached
        fused |= own
    # A call can also be the last origin: that of a kernel which was realised as its input.
    return fused - done_elsewhere or fused
