"""The other private API that the audit needs."""

import contextlib
import dataclasses
import importlib
import types
from collections.abc import Iterator
from typing import Any

import torch

from ...internals.patching import temporarily_around
from ..plan import tags

TENSORRT_BACKENDS = ("torch_tensorrt", "tensorrt")
TENSORRT_OPTIONS = {"dryrun": True, "pass_through_build_failures": True}


@contextlib.contextmanager
def nvtx_as_on_a_cuda_build() -> Iterator[None]:
    """A CPU build's ``torch.cuda.nvtx`` raises. Let code that is written for a GPU be audited here."""
    nvtx: Any = torch.cuda.nvtx
    stub = nvtx._nvtx
    if isinstance(stub, types.ModuleType) or stub.rangePushA is not getattr(stub, "_fail", None):
        yield
        return
    # As opaque to Dynamo as the real bindings, and with the same results when no profiler is attached.
    number, nothing = (torch._dynamo.disable(lambda *args, result=result: result) for result in (-1, None))
    nvtx._nvtx = types.SimpleNamespace(
        rangePushA=number, rangePop=number, rangeStartA=number, rangeEnd=nothing, markA=nothing
    )
    try:
        yield
    finally:
        nvtx._nvtx = stub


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

    def compile_module(original: Any, *args: Any, **kwargs: Any) -> Any:
        partitioned = original(*args, **kwargs)
        engines = [ops(part) for name, part in partitioned.named_children() if "_run_on_acc" in name]
        counts.engines += len(engines)
        counts.ops_in_engines += sum(engines)
        others = [part for name, part in partitioned.named_children() if "_run_on_acc" not in name]
        counts.ops_outside_engines += sum(map(ops, others)) if engines else ops(partitioned)
        return partitioned

    backends = importlib.import_module("torch_tensorrt.dynamo.backend.backends")
    with temporarily_around(backends, "compile_module", compile_module):
        yield counts
