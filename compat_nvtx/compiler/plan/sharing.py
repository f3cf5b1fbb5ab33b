"""Tag code that is compiled once and called from several places, each inside different ranges.

Such shared code is a region (a subgraph called by ``invoke_subgraph``, as for ``nested_compile_region``), the
identical pieces of a split graph, or compiled autograd's graph. Tags are part of the cache key, so they must
be the same for all calls. They therefore hold placeholder scopes, called parameters, and each call supplies
its real scopes as arguments.
"""

import hashlib
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ...internals.fallbacks import warn_of_lost_feature
from . import tags
from .plan import shared_code_of

REGION = 1
"""The shared-code id of every region. A region finds its arguments in the tag of its call node.

The pieces of a split graph have higher ids, from ``number_for``, and compiled autograd has negative ones.
"""
INSIDE = "compat_nvtx_inside"
"""The metadata key under which a region's call stores its ``Inside``, or None if that is unknown."""


class Place(NamedTuple):
    """The ranges around one node of a region, in one call of that region."""

    path: tags.Scopes
    """The scopes around the node that were entered inside the region."""
    inside: "Inside | None" = None
    """If the node calls a nested region, the ``Place`` of each node of that region."""


Inside = dict[torch.fx.Node, Place]


def number_for(description: object) -> int:
    """Return an id for shared code. It goes into cache keys, so it must be the same in every process."""
    return REGION + 1 + int(hashlib.sha256(repr(description).encode()).hexdigest()[:12], 16)


def is_region_call(node: torch.fx.Node) -> bool:
    return node.op == "call_function" and str(node.target) == "invoke_subgraph"


def is_region(module: torch.fx.GraphModule) -> bool:
    """Return whether the graph is a shared region, whose tags take their arguments from its call."""
    return any(shared_code_of(node.meta.get(tags.KEY, tags.OUTSIDE)) == REGION for node in module.graph.nodes)


def subgraphs_of(node: torch.fx.Node, owner: object = None) -> list[torch.fx.GraphModule]:
    """Return the subgraphs that are passed to a higher-order op such as ``cond``."""
    owner = node.graph.owning_module if owner is None else owner
    names = (str(each.target) for each in node.all_input_nodes if each.op == "get_attr")
    given = (operator.attrgetter(name)(owner) for name in names)
    return [each for each in given if isinstance(each, torch.fx.GraphModule)]


def work_of(graph: torch.fx.Graph) -> Iterator[torch.fx.Node]:
    """Yield the call nodes of a graph and its subgraphs, without descending into regions."""
    for node in graph.nodes:
        if node.op.startswith("call_"):
            yield node
            for subgraph in () if is_region_call(node) else subgraphs_of(node):
                yield from work_of(subgraph.graph)


def path_of(node: torch.fx.Node) -> tags.Scopes:
    """Return the scopes that all paths in the node's tag have in common."""
    return tags.common_start(tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE)))


def place_of(node: torch.fx.Node, around: tags.Scopes) -> Place:
    """Return the node's ``Place`` relative to the enclosing scopes ``around``."""
    path = path_of(node)
    return Place(path[len(tags.common_start([path, around])) :], node.meta.get(INSIDE))


def use_parameters(
    nodes: Sequence[Sequence[torch.fx.Node]], paths: Sequence[Sequence[tags.Scopes]], number: int
) -> list[tags.Scope]:
    """Give all copies of the code identical tags with parameters, and return each call's arguments.

    ``nodes`` has the nodes of each copy, and ``paths`` has, for each call, the path of each node. Two nodes
    share a parameter only if they share that scope in every call. The first parameter is never a range, and
    only marks the code as shared.
    """
    marker = tags.Scope(0, None, None, parameter_of=number)
    positions: dict[tuple[tags.Scope | None, ...], int] = {(None,) * len(paths): 0}

    def parameter(given: tuple[tags.Scope | None, ...]) -> tags.Scope:
        in_checkpoint = any(each and each.in_checkpoint for each in given)
        return marker._replace(
            instance=positions.setdefault(given, len(positions)), in_checkpoint=in_checkpoint
        )

    for copies, in_each_call in zip(zip(*nodes, strict=True), zip(*paths, strict=True), strict=True):
        ranges = ([scope for scope in path if not scope.arguments] for path in in_each_call)
        path = [marker, *map(parameter, itertools.zip_longest(*ranges))]
        if passed_on := [scope.arguments for path in in_each_call for scope in path if scope.arguments]:
            path.append(holding(map(parameter, zip(*passed_on, strict=True))))
        for node in copies:
            node.meta[tags.KEY] = tags.encode([tuple(path)])
    return list(map(holding, zip(*positions, strict=True)))


def holding(arguments: Iterable[tags.Scope | None]) -> tags.Scope:
    """Return a scope that is not a range and only carries ``arguments``."""
    return tags.Scope(0, None, None, arguments=tuple(arguments))


def filled(path: tags.Scopes, call: tags.Scopes) -> tags.Scopes:
    """Replace the parameters in ``path`` with the arguments held by the last scope of ``call``."""

    def argument(scope: tags.Scope | None) -> tags.Scope | None:
        if not (scope and scope.parameter_of):
            return scope and scope._replace(arguments=tuple(map(argument, scope.arguments)))
        given = call[-1].arguments[scope.instance]
        return given and given._replace(
            in_checkpoint=given.in_checkpoint and scope.in_checkpoint,
            is_gradient=given.is_gradient or scope.is_gradient,
        )

    found = list(call[:-1])
    for scope in path:
        if given := argument(scope) if call else scope:
            # Under compiled autograd, one parameter stands for a whole path of scopes.
            is_a_path = scope.parameter_of and given.arguments
            found += filter(None, given.arguments) if is_a_path else [given]
    return tuple(found)


def share_regions(module: torch.fx.GraphModule) -> None:
    """Replace the scopes inside each region with parameters, and add the arguments to each call's tag."""
    calls: defaultdict[Any, list[Inside | None]] = defaultdict(list)
    given: dict[int, tags.Scope] = {}

    def collect(inside: Inside) -> None:
        for node, place in inside.items():
            for region in subgraphs_of(node) if is_region_call(node) else ():
                calls[region].append(place.inside)
                collect(place.inside or {})

    def with_arguments(node: torch.fx.Node, place: Place) -> tags.Scopes:
        for region in subgraphs_of(node) if is_region_call(node) else ():
            if region in calls:
                share(region, calls.pop(region))
        return (*place.path, given[id(place.inside)]) if id(place.inside) in given else place.path

    def share(region: torch.fx.GraphModule, insides: list[Inside | None]) -> None:
        nodes = list(work_of(region.graph))
        known = [each for each in insides if each is not None]
        if len(known) < len(insides):
            if forget_ranges_in(region):
                warn_of_lost_feature("shared regions", "it called one without passing our hook")
            return
        paths = [[with_arguments(node, each.get(node, Place(()))) for node in nodes] for each in known]
        given.update(zip(map(id, known), use_parameters([nodes], paths, REGION), strict=True))

    for node in tags.nodes_of(module):
        # A call that was traced before the first range has no `Inside` yet, and no ranges inside it.
        if is_region_call(node) and tags.KEY in node.meta:
            node.meta.setdefault(INSIDE, {})
    outermost = {node: place_of(node, ()) for node in work_of(module.graph) if is_region_call(node)}
    collect(outermost)
    for node, place in outermost.items():
        node.meta[tags.KEY] = tags.encode([with_arguments(node, place)])
    for node in tags.nodes_of(module):
        node.meta.pop(INSIDE, None)


def forget_ranges_in(subgraph: torch.nn.Module) -> bool:
    """Remove a subgraph's tags, which describe only one of its calls. Return whether any named a range."""
    return bool({node.meta.pop(tags.KEY, None) for node in tags.nodes_of(subgraph)} - {None, tags.OUTSIDE})
