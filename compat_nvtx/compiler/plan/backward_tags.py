"""Give each backward node the tag of the forward node that it differentiates."""

from typing import Any

from ...internals.patches import around
from . import tags


@around(
    "torch._functorch._aot_autograd.utils:copy_fwd_metadata_to_bw_nodes",
    purpose="tag backward nodes",
    cause="AOTAutograd copies only its own fields of metadata to backward nodes",
    stage="backward",
)
def tag_backward(fx_g: Any, *_: object, **__: object) -> None:
    """Copy each forward node's tag to the backward nodes with the same autograd sequence number."""
    forward: dict[int, str | None] = {}
    for node in tags.nodes_of(fx_g):
        meta = node.meta
        if "seq_nr" not in meta or node.op != "call_function":
            continue
        if meta.get("partitioner_tag") != "is_backward":
            forward.setdefault(meta["seq_nr"], meta.get(tags.KEY))
        elif not meta.get("is_gradient_acc") and (tag := forward.get(meta["seq_nr"])):
            # Recomputed nodes, and those of a custom backward, have tags of their own.
            meta.setdefault(tags.KEY, tags.of_gradient(tag))


PATCHES = (tag_backward,)
