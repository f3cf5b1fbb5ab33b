"""Decide which ranges a kernel, or a rewritten node, belongs to."""

import operator
import re
from collections.abc import Iterable
from typing import Any

from . import tags

LOST_ORIGINS = "_compat_nvtx_origins"
"""The attribute in which we save an IR node's origins when Inductor replaces it and drops them."""
_ANCHOR = re.compile(
    r"(^|[._])(add|b|badd)?b?mm(_|\.|$)|matmul|linear|conv(olution|[123]d|_transpose)|attention"
)
_FREE = re.compile(r"aten\.(_unsafe_view|reshape|sym_size|sym_stride|sym_numel)\.")


def is_anchor(node: Any) -> bool:
    """Return whether the node is a matmul, convolution or attention, which outweighs ops fused into it."""
    return bool(_ANCHOR.search(str(node.target)))


def is_free(node: Any) -> bool:
    """Return whether the node moves no data, like a view, and so is ignored in picking a kernel's range."""
    target = node.target
    return target is operator.getitem or bool(getattr(target, "is_view", False) or _FREE.match(str(target)))


def _tagged(nodes: Iterable[Any]) -> list[Any]:
    return [node for node in nodes if getattr(node, "op", "").startswith("call_") and tags.KEY in node.meta]


def tag_of_work(nodes: Iterable[Any]) -> str | None:
    """Return the tag for a single kernel that computes all of ``nodes``, or None if none is tagged."""
    tagged = _tagged(nodes)
    working = [node for node in tagged if not is_free(node)] or tagged
    return tags.merge(node.meta[tags.KEY] for node in working) or None


def tag_of_replacement(matched: Iterable[Any]) -> str | None:
    """Return the tag for the nodes that replace a matched pattern.

    If the match has a matmul, convolution or attention, only those nodes decide it.
    """
    tagged = _tagged(matched)
    return tag_of_work([node for node in tagged if is_anchor(node)] or tagged)


def tags_of_kernels(kernels: list[Any], all_kernels: list[Any], graph: Any) -> list[str | None]:
    """Return the tag of each of ``kernels``, which are Inductor scheduler nodes for the FX ``graph``."""
    order, calls = _library_calls(all_kernels, graph)
    done_elsewhere = set(calls.values())
    return [
        tag_of_work(
            [calls[id(kernel)]] if id(kernel) in calls else _fused_nodes(kernel, order, done_elsewhere)
        )
        for kernel in kernels
    ]


def work_of_kernels(kernels: list[Any], graph: Any) -> dict[int, tuple[list[Any], list[Any]]]:
    """Map each kernel's id to the FX nodes that it computes, and the FX nodes that it is attributed to.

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
    """Return each node's position, and the FX node of each extern or template kernel by kernel id."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    return order, {
        id(kernel): call for kernel in kernels if (call := _library_call(kernel, order)) is not None
    }


def _origins(part: Any, order: dict[Any, int]) -> set[Any]:
    """Return the FX nodes that a scheduler node was lowered from, except those of a calling graph."""
    origins = () if part.node is None else getattr(part.node, LOST_ORIGINS, None) or part.node.get_origins()
    return {origin for origin in origins if origin in order}


def _library_call(kernel: Any, order: dict[Any, int]) -> Any:
    """Return the op that was lowered to this extern or template kernel, or None for other kernels.

    It is the last origin. The earlier ones only produced its inputs.
    """
    for part in kernel.get_nodes():
        if part.is_extern() or part.is_template():
            origins = (origin for origin in _origins(part, order) if origin.target is not operator.getitem)
            return max(origins, key=order.__getitem__, default=None)
    return None


def _fused_nodes(kernel: Any, order: dict[Any, int], done_elsewhere: set[Any]) -> set[Any]:
    """Return the FX nodes that a fused kernel computes.

    Inductor's origins can reach back through a library call whose result the kernel only reads, so the search
    stops at the nodes in ``done_elsewhere``.
    """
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
    # A kernel that only materializes a library call's input has that call as its last origin.
    return fused - done_elsewhere or fused
