"""Put range paths into TensorRT's layer names, which TensorRT emits as NVTX ranges itself."""

import importlib
from typing import Any

from ...internals.patching import around
from ..plan import tags
from ..support import give_up


def layer_prefix(node: Any) -> str:
    """Such as ``block/attn``. An engine cannot look a name up, so only one that always holds is used."""
    path = tags.common_start(tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE)))
    return "/".join(step.label.shown_name for step in path if step.label is not None)


def install() -> None:
    """Names change at conversion, after partitioning, so the engines and layers cannot."""
    try:
        interpreter = importlib.import_module("torch_tensorrt.dynamo.conversion._TRTInterpreter")

        @around(interpreter, "get_node_name")
        def get_node_name(original: Any, node: Any) -> Any:
            name, prefix = original(node), layer_prefix(node)
            return f"{prefix}/{name}" if prefix else name

    except Exception as error:
        give_up("Torch-TensorRT", error)
