"""Define the tag: the metadata on an FX node that says which ranges were open when it was traced.

A range is metadata, never a node, so it cannot change fusion. We use our own key because passes compare
``meta["custom"]`` and do not merge nodes where it differs.

A tag is text with one JSON path of scopes per line. A node that replaced nodes from several ranges has
several lines. The empty path means "outside any range". A node with no tag was added by the compiler.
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
"""Instance numbers from this value up are for graphs with no Dynamo frame, such as exported ones."""


class Scope(NamedTuple):
    """One entry into a range, as recorded in a graph.

    Tracing creates a scope each time a range is entered, and tags list the scopes around each node. The
    range's name is either fixed in ``label`` or read from the frame's ``slot`` on each call.
    """

    instance: int
    """A number that tells two entries into one range apart, such as the iterations of a loop."""
    slot: int | None
    """If the range can differ between calls, its index among those that a ``Frame`` looks up per call."""
    label: Label | None
    """The range's label. If there is a slot, this is a label that is valid for every call, or None."""
    in_checkpoint: bool = False
    """Whether it was entered under activation checkpointing. In a backward graph, it marks recomputation."""
    is_gradient: bool = False
    """Whether this is the range's backward counterpart, in a graph that also traces a backward pass."""
    parameter_of: int = 0
    """If nonzero, the id of the shared code in which this scope is a parameter (see ``sharing.py``).

    Each call of that code replaces the scope with the argument at index ``instance``.
    """
    arguments: tuple["Scope | None", ...] = ()
    """The scopes passed to shared code. Only a path's last scope has them, and it is not a range."""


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
    """Return a tag that has the distinct paths of all ``tags``."""
    return "\n".join(sorted({line for tag in tags for line in tag.split("\n")}))


def common_start(paths: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Return the longest common prefix of ``paths``."""
    shared = 0
    for scopes in zip(*paths, strict=False):
        if any(scope != scopes[0] for scope in scopes):
            break
        shared += 1
    return paths[0][:shared]


def graphs_in(module: torch.nn.Module) -> Iterator[torch.fx.GraphModule]:
    """Yield every ``GraphModule`` in ``module``, including the module itself."""
    return (each for each in module.modules() if isinstance(each, torch.fx.GraphModule))


def nodes_of(module: torch.nn.Module) -> Iterator[torch.fx.Node]:
    for each in module.modules():
        graph = each.graph if isinstance(each, torch.fx.GraphModule) else vars(each).get("graph")
        if isinstance(graph, torch.fx.Graph):  # `export.unflatten` puts graphs on plain modules
            yield from graph.nodes


def has_tags(module: torch.nn.Module) -> bool:
    return any(KEY in node.meta for node in nodes_of(module))


def scopes_of(module: torch.nn.Module) -> Iterator[Scope]:
    found = {node.meta[KEY] for node in nodes_of(module) if KEY in node.meta}
    return (scope for tag in found for path in decode(tag) for scope in with_arguments(path))


def with_arguments(scopes: Iterable[Scope | None]) -> Iterator[Scope]:
    """Yield each scope and, recursively, the scopes that it holds as arguments."""
    for scope in filter(None, scopes):
        yield from (scope, *with_arguments(scope.arguments))


@functools.lru_cache(256)
def of_gradient(tag: str) -> str:
    """Return the tag for the backward node of a forward node that has ``tag``."""
    return encode(tuple(scope._replace(in_checkpoint=False) for scope in path) for path in decode(tag))


@functools.lru_cache(256)
def inside_gradient(around: str, forward: str) -> str:
    """Return the tag for a backward op that runs inside ``around`` and whose forward op had tag ``forward``.

    The op is in the backward range of each range that its forward op was in, except those that are still
    open, such as a "step" around both passes. A tag has several paths if its node was merged from several.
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
