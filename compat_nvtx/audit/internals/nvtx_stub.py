"""A CPU build's ``torch.cuda.nvtx`` raises. Let code that is written for a GPU be audited on one."""

import contextlib
import types
from typing import Any

import torch

from ...internals.patches import Patch, temporarily


def _as_on_a_cuda_build(bindings: Any) -> Any:
    if isinstance(bindings, types.ModuleType) or bindings.rangePushA is not getattr(bindings, "_fail", None):
        return bindings  # they are real, or someone has put working ones there
    # As opaque to Dynamo as the real bindings, and with the same results when no profiler is attached.
    number, nothing = (torch.compiler.disable(lambda *args, result=result: result) for result in (-1, None))  # type: ignore[no-untyped-call]
    return types.SimpleNamespace(
        rangePushA=number, rangePop=number, rangeStartA=number, rangeEnd=nothing, markA=nothing
    )


def nvtx_as_on_a_cuda_build() -> contextlib.AbstractContextManager[None]:
    return temporarily(
        Patch(
            "torch.cuda.nvtx:_nvtx",
            _as_on_a_cuda_build,
            purpose="let the audit run NVTX calls on a CPU build",
            cause="a CPU build's NVTX functions raise",
            stage="the audit",
            loss="torch.cuda.nvtx will raise on a CPU build",
        )
    )
