"""Decide which ranges a kernel, or a rewritten node, belongs to."""

import operator
import re
from collections.abc import Iterable
from typing import Any

from . import tags

_ANCHOR = re.compile(r"(^|[._])(add|b|badd)?b?mm(_|\.|$)|matmul|linear|conv(olution|[123]d|_transpose)|attention")
_FREE = re.compile(r"aten\.(_unsafe_view|reshape|sym_size|sym_stride|sym_numel)\.")


def _is_anchor(node: Any) -> bool:
    """A matmul, a convolution or an attention: so costly that what it absorbs does not matter."""
    return bool(_ANCHOR.search(str(node.target)))


def _is_free(node: Any) -> bool:
    """A view moves no data, so it does not make a kernel mixed."""
    target = node.target
    return target is operator.getitem or bool(getattr(target, "is_view", False) or _FREE.match(str(target)))


def _tagged(nodes: Iterable[Any]) -> list[Any]:
    return [node for node in nodes if getattr(node, "op", "").startswith("call_") and tags.KEY in node.meta]


def tag_of_work(nodes: Iterable[Any]) -> str | None:
    """The tag for one kernel that does the work of all these nodes."""
    tagged = _tagged(nodes)
    working = [node for node in tagged if not _is_free(node)] or tagged
    return tags.merge(node.meta[tags.KEY] for node in working) or None


def tag_of_replacement(matched: Iterable[Any]) -> str | None:
    tagged = _tagged(matched)
    return tag_of_work([node for node in tagged if _is_anchor(node)] or tagged)


def tag_of_kernel(kernel: Any, order: dict[Any, int]) -> str | None:
    """``kernel`` is a node of Inductor's scheduler, and ``order`` the position of each FX node.

    Origins that are not in ``order`` are those of the call of this subgraph.
    """
    parts = [part for part in kernel.get_nodes() if part.node is not None]
    # A library call, or a template with its epilogue, is the op that was lowered to it. Its other
    # origins are merely what its inputs came from.
    calls = [part for part in parts if part.is_extern() or part.is_template()]
    if calls:
        origins = [origin for origin in calls[0].node.get_origins() if origin in order]
        if any(origin.target is not operator.getitem for origin in origins):
            origins = [origin for origin in origins if origin.target is not operator.getitem]
        return tag_of_work([max(origins, key=order.__getitem__)]) if origins else None
    return tag_of_work(origin for part in parts for origin in part.node.get_origins() if origin in order)
