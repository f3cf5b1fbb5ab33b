"""Count what Torch-TensorRT puts in engines."""

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator
from typing import Any

from ...internals.patches import Hook, temporarily
from ..plan import tags
from .hooks import watch

TENSORRT_BACKENDS = ("torch_tensorrt", "tensorrt")
TENSORRT_OPTIONS = {"dryrun": True, "pass_through_build_failures": True}


@dataclasses.dataclass
class TensorRTPartition:
    engines: int = 0
    ops_in_engines: int = 0
    ops_outside_engines: int = 0


@contextlib.contextmanager
def counting_engines() -> Iterator[TensorRTPartition]:
    counts = TensorRTPartition()

    def ops(module: Any) -> int:
        return sum(node.op in ("call_function", "call_method") for node in tags.nodes_of(module))

    def compile_module(*_: object, **__: object) -> Hook:
        partitioned = yield
        engines = [ops(part) for name, part in partitioned.named_children() if "_run_on_acc" in name]
        counts.engines += len(engines)
        counts.ops_in_engines += sum(engines)
        others = [part for name, part in partitioned.named_children() if "_run_on_acc" not in name]
        counts.ops_outside_engines += sum(map(ops, others)) if engines else ops(partitioned)
        return None

    backends = importlib.import_module("torch_tensorrt.dynamo.backend.backends")
    with temporarily(patch := watch(f"{backends.__name__}:compile_module", compile_module)):
        if not patch.is_applied:
            raise AttributeError(patch.target)
        yield counts
