"""Keep tags true through the steps that would lose or swap them: differentiation and pattern rewrites."""

import sys
from typing import Any

from torch._functorch._aot_autograd import utils as aot_utils
from torch._inductor import pattern_matcher

from ...internals.patching import around
from . import tags
from .attribution import tag_of_replacement

_COPY_TO_BACKWARD = "copy_fwd_metadata_to_bw_nodes"


def _tag_backward(original: Any, joint: Any) -> Any:
    """A backward node has the sequence number of the forward node that it differentiates."""
    forward: dict[int, str | None] = {}
    for node in tags.nodes_of(joint):
        meta = node.meta
        if "seq_nr" not in meta or node.op != "call_function":
            continue
        if meta.get("partitioner_tag") != "is_backward":
            forward.setdefault(meta["seq_nr"], meta.get(tags.KEY))
        elif not meta.get("is_gradient_acc") and (tag := forward.get(meta["seq_nr"])):
            # Recomputed nodes, and those of a custom backward, have tags of their own.
            meta.setdefault(tags.KEY, tag)
    return original(joint)


def _apply_pattern(original: Any, entry: Any, match: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
    matched = list(getattr(match, "nodes", ()))
    tag = tag_of_replacement(matched)
    if tag is None:
        return original(entry, match, graph, *args, **kwargs)
    # A pattern may hand back one of its inputs, and then copy the matched node's metadata over it.
    assigned = {source: source.meta.get(tags.KEY) for node in matched for source in node.all_input_nodes}
    create_node, is_overridden = graph.create_node, "create_node" in vars(graph)

    def create_and_note(*args: Any, **kwargs: Any) -> Any:
        node = create_node(*args, **kwargs)
        assigned[node] = tag
        return node

    graph.create_node = create_and_note
    try:
        return original(entry, match, graph, *args, **kwargs)
    finally:
        graph.create_node = create_node
        if not is_overridden:
            del graph.create_node
        for node, right in assigned.items():
            node.meta.pop(tags.KEY, None)
            if right is not None:
                node.meta[tags.KEY] = right


def install() -> None:
    for entry in (
        pattern_matcher.LoweringPatternEntry,
        pattern_matcher.GraphPatternEntry,
        pattern_matcher.ReplacementPatternEntry,
    ):
        around(entry, "apply")(_apply_pattern)
    # The function is imported by name, into a module whose own name has changed over the releases.
    function = getattr(aot_utils, _COPY_TO_BACKWARD)
    for name, module in list(sys.modules.items()):
        if name.startswith("torch._functorch.") and getattr(module, _COPY_TO_BACKWARD, None) is function:
            around(module, _COPY_TO_BACKWARD)(_tag_backward)
