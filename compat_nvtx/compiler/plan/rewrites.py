"""Keep tags correct through the graph passes of Inductor and Torch-TensorRT.

A pass that replaces a node often copies its metadata onto the replacement, which may be an existing node with
its own work. So the correct tags are saved outside the graph while passes run, and restored afterwards.
"""

import sys
import threading
from typing import Any

from ...internals.patches import Hook, Patch, around
from . import tags, traced_lines
from .attribution import is_anchor, is_free, tag_of_replacement

_STAGE = "Inductor's passes"


class _RewriteState(threading.local):
    def __init__(self) -> None:
        self.original_tags: dict[Any, str | None] = {}
        self.depth = self.patterns_seen = 0


_thread = _RewriteState()


def _set(node: Any, tag: str | None) -> None:
    node.meta.pop(tags.KEY, None)
    if tag is not None:
        node.meta[tags.KEY] = tag


def _patterns_applied() -> int:
    return int(sys.modules["torch._dynamo.utils"].counters["inductor"].get("pattern_matcher_count", 0))


def watch_passes(gm: Any, *_: object, **__: object) -> Hook:
    """Restore the tags of existing nodes after a group of passes, and tag the nodes that it created."""
    # If this call is nested, the outer call already covers the subgraphs.
    if _thread.depth or not tags.has_tags(gm):
        return None
    inputs = {node: node.all_input_nodes for node in tags.nodes_of(gm)}
    _thread.original_tags = {node: node.meta.get(tags.KEY) for node in inputs}
    _thread.patterns_seen, patterns_before = 0, _patterns_applied()
    _thread.depth += 1
    try:
        yield
    finally:
        original_tags, _thread.original_tags = _thread.original_tags, {}
        _thread.depth -= 1
    for node in reversed(list(tags.nodes_of(gm))):
        if node in original_tags:
            _set(node, original_tags[node])
        elif node.op.startswith("call_") and tags.KEY not in node.meta:
            _set(node, tags.merge(_tags_served_by(node, inputs, original_tags)) or None)
    if _patterns_applied() - patterns_before > _thread.patterns_seen:
        _PATTERNS[0].fail("it applied a pattern without passing our hook")
    return None


def _tags_served_by(
    node: Any, old_inputs: dict[Any, list[Any]], original_tags: dict[Any, str | None]
) -> list[str]:
    """Return the tags for a new node: those of the nodes it replaced, or else those of its new users."""
    replaced = [
        old_inputs[user][user.all_input_nodes.index(node)]
        for user in node.users
        if len(old_inputs.get(user, ())) == len(user.all_input_nodes)
    ]
    replaced = [old for old in replaced if not old.users]
    if any(each not in old_inputs and tags.KEY not in each.meta for each in node.all_input_nodes):
        # Several new nodes replaced several old ones. The pairing is unknown, so take all their tags.
        for old in replaced:
            replaced += [each for each in old_inputs[old] if not each.users and each not in replaced]
    found = [original_tags[old] for old in replaced] or [
        user.meta.get(tags.KEY) for user in node.users if user not in old_inputs
    ]
    return [tag for tag in found if tag is not None]


def _watch_pattern(entry: Any, match: Any, graph: Any, *_: object, **__: object) -> Hook:
    """Tag the nodes that a pattern replacement creates, and preserve the tags of its inputs."""
    _thread.patterns_seen += 1
    original_tags = _thread.original_tags
    matched = list(match.nodes)
    for node in matched:
        if node in original_tags:
            _set(node, original_tags[node])
    tag = tag_of_replacement(matched)
    if tag is None:
        return None
    # A replacement may be one of the pattern's inputs, and Inductor then copies the matched node's metadata
    # over that input's. So save the inputs' tags.
    sources = (source for node in matched for source in node.all_input_nodes)
    assigned = {source: original_tags.get(source, source.meta.get(tags.KEY)) for source in sources}
    working = sorted((node for node in matched if not is_free(node)), key=is_anchor, reverse=True)
    traces, created = traced_lines.traces_of(working), []
    create_node, is_overridden = graph.create_node, "create_node" in vars(graph)

    def create_and_note(*args: Any, **kwargs: Any) -> Any:
        node = create_node(*args, **kwargs)
        assigned[node] = tag
        created.append(node)
        return node

    graph.create_node = create_and_note
    try:
        yield
    finally:
        graph.create_node = create_node
        if not is_overridden:
            del graph.create_node
    for node, right in assigned.items():
        _set(node, right)
    for node in created:
        node.meta[traced_lines.REPLACED] = traces
    if _thread.depth:
        original_tags.update(assigned)
    return None


_PASSES: list[Patch] = [
    around(
        target,
        purpose="keep tags true through graph passes",
        cause="passes copy one node's metadata over another's, and a custom pass changes the cache's key",
        stage=_STAGE,
    )(watch_passes)
    for target in (
        "torch._inductor.fx_passes.pre_grad:pre_grad_passes",
        "torch._inductor.fx_passes.joint_graph:joint_graph_passes",
        "torch._inductor.fx_passes.post_grad:post_grad_passes",
    )
]
_PATTERNS: list[Patch] = [
    around(
        f"torch._inductor.pattern_matcher:{kind}PatternEntry.apply",
        purpose="tag the replacement of a pattern",
        cause="a replacement gets the metadata of one matched node, or of none",
        stage=_STAGE,
    )(_watch_pattern)
    for kind in ("Lowering", "Graph", "Replacement")
]
PATCHES = (*_PASSES, *_PATTERNS)


def require_watched_passes() -> None:
    """Warn if torch has never called our patches of Inductor's passes, since tags may then be wrong."""
    config = sys.modules["torch._inductor.config"]
    for patch in _PASSES:
        # By torch 2.11, an option such as `use_pre_grad_passes` can turn each group of passes off.
        if getattr(config, f"use_{patch.target.partition(':')[2]}", True):
            patch.require_a_call()
