"""Carry tags through a tracer that calls a graph module's code, and so cannot see node metadata."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from ...internals.fallbacks import warning_on_failure
from ...internals.flags import is_symbolic
from ...internals.patches import Hook, around
from ..plan import tags

_STAGE = "tracing a graph again"
MODULES = "compat_nvtx_modules"
"""The metadata key under which the audit records the modules that a node ran in."""


@contextlib.contextmanager
def carrying(module: torch.nn.Module) -> Iterator[None]:
    """While ``module`` is traced, copy each node's tag and ``MODULES`` to the nodes traced from it."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    def made_so_far() -> Iterator[Any]:
        """Iterate over the traced nodes, newest first. There are none if no tracer is active."""
        mode = get_proxy_mode()
        return iter(reversed(mode.tracer.graph.nodes) if mode else ())

    class Carrier(torch.fx.Interpreter):
        def run_node(self, node: Any) -> Any:
            last = None
            with warning_on_failure(_STAGE):
                last = next(made_so_far(), None)
            result = super().run_node(node)
            with warning_on_failure(_STAGE):
                for made in itertools.takewhile(lambda made: made is not last, made_so_far()):
                    for key in (tags.KEY, MODULES):
                        if made.op == "call_function" and key in node.meta:
                            made.meta.setdefault(key, node.meta[key])  # a subgraph may have tagged it
            return result

    graphs = [graph for graph in tags.graphs_in(module) if "forward" not in vars(graph)]
    for graph in graphs:
        vars(graph)["forward"] = lambda *args, graph=graph: Carrier(graph).run(*args)
    try:
        yield
    finally:
        for graph in graphs:
            del vars(graph)["forward"]


def _carry_into_block(op: Any, /, *args: Any, **__: object) -> Hook:
    """Carry tags through the subgraph that export creates for a ``no_grad`` or ``autocast`` block."""
    block = next((each for each in args if isinstance(each, torch.fx.GraphModule)), None)
    if block is not None and is_symbolic() and tags.has_tags(block):
        with carrying(block):
            yield
    return None


PATCHES = tuple(
    around(
        f"torch._higher_order_ops.wrap:{kind}.__call__",
        purpose="carry the tags of a block's ops when an exported program is traced again",
        cause="these operators call their subgraph's code, which has no metadata",
        stage=_STAGE,
    )(_carry_into_block)
    for kind in ("WrapWithSetGradEnabled", "WrapWithAutocast")
)
