"""Put range paths into the layers of a TensorRT engine, whose names TensorRT emits as NVTX ranges itself.

All of it happens at conversion, after partitioning, so the engines and their layers cannot change.
"""

import contextvars
import hashlib
import json
from typing import Any

from ...internals.patches import Hook, Instead, around
from ...kinds import MIXED
from ..plan import tags
from .tensorrt import PACKAGE, STAGE, engine_name

# TensorRT limits a layer's name to 4,096 bytes, and we may put two paths into one name.
_MAX_PATH_LENGTH = 400
_ENGINE_NAME = "_compat_nvtx_engine"
# This is true while converting a refittable engine, whose layers we must not rename. A refit finds each
# weight by its layer's name, and up to Torch-TensorRT 2.9 also parses that name.
_keeps_names = contextvars.ContextVar("keeps_names", default=False)


def _for_tensorrt(path: str) -> str:
    """Sanitize and truncate a path, since TensorRT stores names in quoted text that it parses on load."""
    text = "".join(c if c.isprintable() and c not in '"\\' else "?" for c in path)
    return text if len(text) <= _MAX_PATH_LENGTH else f"{text[:_MAX_PATH_LENGTH]}..."


def _path_of(node: Any) -> str:
    """Return a node's range path, such as ``block/attn``, using only labels fixed at compile time."""
    path = tags.common_start(tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE)))
    return _for_tensorrt("/".join(scope.label.shown_name for scope in path if scope.label is not None))


@around(
    f"{PACKAGE}.conversion.converter_utils:get_node_name",
    purpose="put range paths into layer names",
    cause="Torch-TensorRT has no hook for a layer's name",
    stage=STAGE,
)
def name_layer(node: Any, *_: object, **__: object) -> Hook:
    if _keeps_names.get() or not (path := _path_of(node)):
        return None
    name = yield
    return Instead(f"{path}/{name}")


@around(
    f"{PACKAGE}.conversion._TRTInterpreter:TRTInterpreter.run_node",
    purpose="say which ranges a fused layer and each of its kernels hold",
    cause="Torch-TensorRT has no hook for a layer's metadata",
    stage=STAGE,
)
def describe_layers(interpreter: Any, node: Any, *_: object, **__: object) -> Hook:
    if tags.KEY not in node.meta:
        return None
    network = interpreter.ctx.net
    first, is_refittable = network.num_layers, not interpreter.compilation_settings.immutable_weights
    token = _keeps_names.set(is_refittable)
    try:
        yield
    finally:
        _keeps_names.reset(token)
    name_layer.require_a_call()
    if _ENGINE_NAME not in vars(interpreter):
        setattr(interpreter, _ENGINE_NAME, engine_name(interpreter.module))
    path, engine = _path_of(node), getattr(interpreter, _ENGINE_NAME)
    may_rename = MIXED in engine and not is_refittable
    for layer in map(network.get_layer, range(first, network.num_layers)):
        if path:
            layer.metadata = f"[range: {path}]{layer.metadata}"
        # TensorRT names a fused layer after its first and last parts. The first is often a weight from the
        # last range, which would hide the other ranges, so name each constant after the whole engine.
        if may_rename and layer.type.name == "CONSTANT":
            layer.name = f"(part of {_for_tensorrt(engine)}) {layer.name}"
    return None


@around(
    f"{PACKAGE}._engine_cache:BaseEngineCache.get_hash",
    purpose="put range paths in the key of the engine cache, which ignores names",
    cause="the key leaves out the metadata of nodes",
    stage=STAGE,
    loss="TensorRT's engine cache can bring back old layer names",
)
def add_paths_to_key(gm: Any, *_: object, **__: object) -> Hook:
    if not any(paths := [_path_of(node) for node in tags.nodes_of(gm)]):
        return None
    key = yield
    return Instead(key + hashlib.sha256(json.dumps(paths).encode()).hexdigest()[:32])


PATCHES = (name_layer, describe_layers, add_paths_to_key)
