"""Check that a tagged graph compiles to code that emits ranges, and warn if it does not."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ...environment import TORCH
from ...internals.fallbacks import INNER_RANGES, failures, warn_of_lost_feature
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...util.diagnostics import warn_once
from . import tags
from .attribution import is_anchor

TOO_OLD = (
    f"torch {torch.__version__} drops node metadata; they need torch 2.6 or newer" if TORCH < (2, 6) else None
)
"""The reason why this torch cannot show ranges inside compiled code, or None if it can."""
_NOTES = "_compat_nvtx_notes"
_checked: set[int] = set()


@dataclasses.dataclass
class Notes:
    """What the stages of one compilation have observed.

    Backends and cache patches share this record through ``notes()``. They use it to detect lost ranges and to
    keep such code out of the caches. A backward graph shares the record of its forward graph.
    """

    tagged: bool = False
    keyed: set[str] = dataclasses.field(default_factory=set)
    """The class names of the cache keys that include the tags, such as ``FxGraphHashDetails``."""
    compiling_tags: bool = False
    """Whether the graph now being compiled has tags. A backward graph may have none."""
    accounted_for: bool = False
    """Whether a backend that we support got the graph. It emits the ranges, if any, or warns itself."""
    written: bool = False
    """Whether Inductor has written ranges into a generated function."""
    unsupported: bool = False
    """Whether the configuration rules out ranges, as ``fx_wrapper`` or a missing NVTX header does."""
    emptied: bool = False
    """Whether Dynamo's graph had tags, but no tagged node is left in the forward graph."""


_without_context: contextvars.ContextVar[Notes | None] = contextvars.ContextVar("notes", default=None)


def notes() -> Notes:
    """Return the ``Notes`` of the current compilation, or a throwaway one outside any compilation."""
    context = torch._guards.TracingContext.try_get()
    found: Notes | None = (
        _without_context.get() if context is None else vars(context).setdefault(_NOTES, Notes())
    )
    return found or Notes()


@contextlib.contextmanager
def keeping_notes() -> Iterator[None]:
    """Provide ``Notes`` for a compilation that may have no ``TracingContext``, such as AOTInductor's."""
    token = _without_context.set(Notes())
    try:
        yield
    finally:
        _without_context.reset(token)


def warn_missing(reason: str) -> None:
    """Warn that ranges are missing in an unsupported case, unless an earlier failure may explain it."""
    if not failures():
        warn_once(reason, f"{INNER_RANGES}, because {reason}")


def cannot_follow(shape: str) -> None:
    """Warn that a pattern in the user's code, described by ``shape``, loses or shortens some ranges."""
    warn_once(shape, f"some ranges will be missing or cut short, because {shape}")


def warn_of_subgraph(subgraph: torch.nn.Module, caller: torch.fx.Graph) -> None:
    """Warn if a subgraph that gets no range code of its own has ranges inside it, which are then lost."""
    around = (node.meta.get(tags.KEY) for node in caller.nodes)
    inside = {node.meta[tags.KEY] for node in tags.nodes_of(subgraph) if tags.KEY in node.meta}
    if len(inside) > 1 or not inside <= {tags.OUTSIDE, *around}:
        cannot_follow("this backend runs a subgraph, such as a branch or a shared region, as a whole")


def receive(module: torch.fx.GraphModule, *, backward: bool) -> bool:
    """Record that a backend received ``module``, and return whether it has tags. Warn if it lost them."""
    noted = notes()
    found = tags.has_tags(module)
    if noted.tagged:
        work = _written_by_the_user(module.graph.nodes)
        # Check only true backward nodes. Recomputed ones keep their forward tags, and would hide a loss.
        if backward:
            work = [node for node in work if node.meta.get("partitioner_tag") == "is_backward"] or work
        else:  # retracing may drop stack traces too, so also check matmuls, convolutions and attention
            work += [node for node in module.graph.nodes if node.op == "call_function" and is_anchor(node)]
        if work and not any(tags.KEY in node.meta for node in work):
            warn_of_lost_feature("backward" if backward else "AOTAutograd", "the graph has lost its tags")
        noted.emptied |= not (found or backward)
    noted.tagged |= found
    noted.compiling_tags = found
    noted.accounted_for = True
    return found


def _written_by_the_user(nodes: Iterable[Any]) -> list[Any]:
    return [
        node
        for node in nodes
        if node.op == "call_function" and node.stack_trace and not node.meta.get("is_gradient_acc")
    ]


@never_compiled
def check_first_run(graph: int, has_run: bool) -> None:
    """Warn if a graph's first call ran no code with ranges.

    Later calls are not checked, since they may replay a CUDA graph and so run no generated code.
    """
    if graph not in _checked:
        _checked.add(graph)
        if not has_run:
            call_without_dynamo(warn_missing, "the backend does not run code that ranges can be written into")
