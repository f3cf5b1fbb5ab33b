"""Dynamo knows ``record_function`` by its class, and drops it. This gives it a range of ours instead."""

import sys
from typing import Any

import torch

from ...internals.patches import Instead, around
from ..plan.resumed import RangeObject


@around(
    "torch._dynamo.variables.torch:TorchCtxManagerClassVariable.call_function",
    purpose="trace record_function as a range",
    cause="Dynamo knows the class by identity, and drops it",
    stage="patch_nvtx",
    loss="record_function is dropped from compiled code",
)
def trace_as_a_range(
    variable: Any, tx: Any, args: list[Any], kwargs: dict[str, Any], *_: object, **__: object
) -> Instead | None:
    # With this option torch puts it into the graph itself, as it would the twin's.
    is_captured = getattr(sys.modules["torch._dynamo.config"], "capture_profiler_record_function", False)
    if variable.value is not torch.profiler.record_function or is_captured:
        return None
    from . import names
    from .range_variable import RangeVariable

    (live,) = RangeObject.__subclasses__()
    return Instead(RangeVariable(names.bind(tx, args[0] if args else kwargs["name"], [], {}), live))
