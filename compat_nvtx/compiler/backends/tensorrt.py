"""Put range paths into TensorRT's layer names, which TensorRT emits as NVTX ranges itself."""

from typing import Any

from ...internals.patches import Hook, Instead, around
from ..plan import outcome, tags


def layer_prefix(node: Any) -> str:
    """Such as ``block/attn``. An engine cannot look a name up, so only one that always holds is used."""
    path = tags.common_start(tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE)))
    return "/".join(step.label.shown_name for step in path if step.label is not None)


@around(
    "torch_tensorrt.dynamo.conversion._TRTInterpreter:get_node_name",
    purpose="put range paths into layer names",
    stage="Torch-TensorRT",
)
def name_layer(node: Any, *_: object, **__: object) -> Hook:
    """Names change at conversion, after partitioning, so the engines and layers cannot."""
    if not (prefix := layer_prefix(node)):
        return None
    outcome.notes().accounted_for = True
    name = yield
    return Instead(f"{prefix}/{name}")


PATCHES = (name_layer,)
