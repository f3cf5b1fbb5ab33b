"""Trace ``record_function`` as one of our ranges. Dynamo would otherwise drop it."""

import sys
from typing import Any

import torch

from ...internals.patches import Hook, Instead, around
from ..plan.resumed import ModuleRange, RangeObject


@around(
    "torch._dynamo.variables.torch:TorchCtxManagerClassVariable.call_function",
    purpose="trace record_function as a range",
    cause="Dynamo knows the class by identity, and drops it",
    stage="patch_nvtx",
    loss="record_function is dropped from compiled code",
)
def trace_as_a_range(
    variable: Any, tx: Any, args: list[Any], kwargs: dict[str, Any], *_: object, **__: object
) -> Hook:
    if variable.value is not torch.profiler.record_function:
        return None
    from . import names
    from .range_variable import RangeVariable, with_a_range

    (live,) = set(RangeObject.__subclasses__()) - {ModuleRange}
    ours = RangeVariable(names.bind(tx, args[0] if args else kwargs["name"], [], {}), live)
    # With this option torch adds its own profiler ops. Keep them, so that the graph does not change.
    is_captured = getattr(sys.modules["torch._dynamo.config"], "capture_profiler_record_function", False)
    return Instead(with_a_range((yield), ours) if is_captured else ours)
