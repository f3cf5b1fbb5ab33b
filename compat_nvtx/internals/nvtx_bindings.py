"""The quickest way into ``torch.cuda.nvtx``."""

from collections.abc import Callable
from typing import Any

import torch

_BINDINGS = {
    "range_push": "rangePushA",
    "range_pop": "rangePop",
    "range_start": "rangeStartA",
    "range_end": "rangeEnd",
    "mark": "markA",
}


def torch_nvtx_functions() -> tuple[list[Any], Callable[[str], object]]:
    """Push, pop, start, end and mark, and what turns a name into their argument.

    The native functions, given bytes, take half the time. If someone has replaced a public one, it is used.
    """
    public = [getattr(torch.cuda.nvtx, name) for name in _BINDINGS]
    native = [getattr(getattr(torch._C, "_nvtx", None), name, None) for name in _BINDINGS.values()]
    is_torchs = all(getattr(function, "__globals__", None) is vars(torch.cuda.nvtx) for function in public)
    return (native, str.encode) if is_torchs and all(native) else (public, str)
