"""Let a backend that splits its graph compile identical pieces only once, as vLLM does for its layers.

A compile cache treats two pieces as the same only if their tags are equal. So the scopes in their tags are
replaced with parameters (see ``plan/sharing.py``), and the shared code stores the arguments of every piece,
in execution order.
"""

from collections import defaultdict
from typing import Any

import torch

from ...internals.patches import Hook, around
from ..plan import sharing, split, tags


@around(
    "torch.fx.passes.split_module:split_module",
    purpose="give the equal pieces of a split graph equal tags",
    cause="torch has no hook for a backend that splits its graph",
    stage="split graphs",
)
def share_pieces(m: Any, *_: object, **__: object) -> Hook:
    """Give the identical pieces of a split graph identical tags, and register each piece's arguments."""
    if not _runs_in_order_in_a_frame(m):
        return None
    whole = yield
    for node in tags.nodes_of(whole):
        if not node.op.startswith("call_"):  # a piece's placeholder copies the tag of its producer
            node.meta.pop(tags.KEY, None)
    calls = [node for node in whole.graph.nodes if node.op == "call_module"]
    pieces = [list(sharing.work_of(whole.get_submodule(call.target).graph)) for call in calls]
    paths = [[sharing.path_of(node) for node in piece] for piece in pieces]
    following = [*(each[0] if len(set(each)) == 1 else () for each in paths[1:]), ()]
    equal = defaultdict(list)
    for index, piece in enumerate(pieces):
        equal[tuple(str(node.target) for node in piece)].append(index)
    for indices in equal.values():
        own, after = [paths[index] for index in indices], [following[index] for index in indices]
        number = sharing.number_for((indices, own, after))
        given = sharing.use_parameters([pieces[index] for index in indices], own, number)
        split.register(number, [((scope,), path) for scope, path in zip(given, after, strict=True)])
    return None


def _runs_in_order_in_a_frame(module: Any) -> bool:
    """Return whether this is a whole Dynamo graph with ranges and no backward pass.

    A backward pass would run the pieces in a different order.
    """
    values = [node.meta.get("example_value") for node in module.graph.nodes if node.op.startswith("call_")]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if not tensors or any(tensor.requires_grad for tensor in tensors):
        return False
    paths = [sharing.path_of(node) for node in module.graph.nodes if tags.KEY in node.meta]
    scopes = list(tags.with_arguments(scope for path in set(paths) for scope in path))
    return bool(scopes) and all(
        each.instance < tags.FIRST_EXPORTED and not each.parameter_of for each in scopes
    )


PATCHES = (share_pieces,)
