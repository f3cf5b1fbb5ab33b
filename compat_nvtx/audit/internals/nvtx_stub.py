"""Stub out ``torch.cuda.nvtx`` on a CPU build, where it raises, so that GPU code can be audited there."""

import contextlib
import types
from typing import Any

import torch

from ...internals.patches import Patch, temporarily


def _as_on_a_cuda_build(bindings: Any) -> Any:
    if isinstance(bindings, types.ModuleType) or bindings.rangePushA is not getattr(bindings, "_fail", None):
        return bindings  # The bindings are real, or someone has already replaced them.
    # Like the real bindings with no profiler attached, the stubs break the graph and return -1 or None.
    number, nothing = (torch.compiler.disable(lambda *args, result=result: result) for result in (-1, None))  # type: ignore[no-untyped-call]
    return types.SimpleNamespace(
        rangePushA=number, rangePop=number, rangeStartA=number, rangeEnd=nothing, markA=nothing
    )


def nvtx_as_on_a_cuda_build() -> contextlib.AbstractContextManager[None]:
    """Return a context manager in which ``torch.cuda.nvtx`` behaves as it does on a CUDA build."""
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
