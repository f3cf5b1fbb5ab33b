"""The note on a graph node that says which ranges it was written in.

A range is metadata, never a node, so it cannot change what is fused. The key is our own because
passes compare ``meta["custom"]``, and decline to merge nodes where it differs.

A tag is text: one JSON path per line, and several lines for a node that replaced nodes of several
ranges. The empty path means "outside any range"; a node with no tag is the compiler's own.
"""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ...internals.patches import Patch
from ...labels import Label

KEY = "compat_nvtx"
OUTSIDE = "[]"
FIRST_EXPORTED = 1 << 20
"""Instances from this one up belong to no frame of Dynamo's."""


class Scope(NamedTuple):
    """One entry of a range in a graph."""

    instance: int
    """Tells two entries of one range apart, such as the iterations of a loop."""
    slot: int | None
    """Where the running frame has put this range, if it can differ from call to call."""
    label: Label | None
    """With a slot: a label that is true of every call, if there is one."""
    in_checkpoint: bool = False
    """Whether it was entered inside a checkpoint. A backward graph that still has this runs it again."""
    is_gradient: bool = False
    """Whether it is the backward range of that entry, in a graph that runs a backward pass of its own."""
    parameter_of: int = 0
    """The number of some shared code, if this stands for the argument at ``instance`` in each call of it."""
    arguments: tuple["Scope | None", ...] = ()
    """A call of shared code has these in a last scope, which is no range."""


Scopes = tuple[Scope, ...]
"""Nested scopes, outermost first."""


def encode(paths: Iterable[Scopes]) -> str:
    return "\n".join(dict.fromkeys(json.dumps(path, separators=(",", ":")) for path in paths))


def decode(tag: str) -> list[Scopes]:
    return [tuple(map(_scope, json.loads(line))) for line in tag.split("\n")]


def _scope(fields: list[Any]) -> Scope:
    instance, slot, label, in_checkpoint, is_gradient, parameter_of, given = fields
    arguments = tuple(each and _scope(each) for each in given)
    label = label and Label.from_json(label)
    return Scope(instance, slot, label, in_checkpoint, is_gradient, parameter_of, arguments)


def merge(tags: Iterable[str]) -> str:
    return "\n".join(sorted({line for tag in tags for line in tag.split("\n")}))


def common_start(paths: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    shared = 0
    for scopes in zip(*paths, strict=False):
        if any(scope != scopes[0] for scope in scopes):
            break
        shared += 1
    return paths[0][:shared]


def graphs_in(module: torch.nn.Module) -> Iterator[torch.fx.GraphModule]:
    """A graph module and its subgraphs."""
    return (each for each in module.modules() if isinstance(each, torch.fx.GraphModule))


def nodes_of(module: torch.nn.Module) -> Iterator[torch.fx.Node]:
    for each in module.modules():
        graph = each.graph if isinstance(each, torch.fx.GraphModule) else vars(each).get("graph")
        if isinstance(graph, torch.fx.Graph):  # the modules of `export.unflatten` are no graph modules
            yield from graph.nodes


def has_tags(module: torch.nn.Module) -> bool:
    return any(KEY in node.meta for node in nodes_of(module))


def scopes_of(module: torch.nn.Module) -> Iterator[Scope]:
    found = {node.meta[KEY] for node in nodes_of(module) if KEY in node.meta}
    return (scope for tag in found for path in decode(tag) for scope in with_arguments(path))


def with_arguments(scopes: Iterable[Scope | None]) -> Iterator[Scope]:
    for scope in filter(None, scopes):
        yield from (scope, *with_arguments(scope.arguments))


@functools.lru_cache(256)
def of_gradient(tag: str) -> str:
    """The tag of the node that differentiates a node with ``tag``."""
    return encode(tuple(scope._replace(in_checkpoint=False) for scope in path) for path in decode(tag))


@functools.lru_cache(256)
def inside_gradient(around: str, forward: str) -> str:
    """The tag of an op of a backward pass in the ranges ``around``, for a node that was made in ``forward``.

    A range that is still open around the pass has no backward range.
    """
    return encode(
        (
            *outer,
            *(each._replace(in_checkpoint=False, is_gradient=True) for each in path if each not in outer),
        )
        for outer in decode(around)
        for path in decode(forward)
    )


PATCHES = (
    Patch(
        "torch.fx.proxy:_COPY_META_FIELDS",
        lambda fields: [*fields, KEY],
        purpose="have AOTAutograd and export copy a node's tag to the nodes that they make from it",
        cause='the public field, meta["custom"], keeps passes from merging nodes',
        stage="AOTAutograd",
    ),
)
