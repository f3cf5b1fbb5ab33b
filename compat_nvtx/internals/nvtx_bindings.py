"""The quickest way into ``torch.cuda.nvtx``."""

from collections.abc import Callable
from typing import Any

import torch

from .fallbacks import private

_BINDINGS = {
    "range_push": "rangePushA",
    "range_pop": "rangePop",
    "range_start": "rangeStartA",
    "range_end": "rangeEnd",
    "mark": "markA",
}


def torch_has_nvtx() -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def torch_nvtx_functions() -> tuple[list[Any], Callable[[str], object]]:
    """Push, pop, start, end and mark, and what turns a name into their argument.

    The native functions, given bytes, take half the time. If someone has replaced a public one, it is used.
    """
    public = [getattr(torch.cuda.nvtx, name) for name in _BINDINGS]
    is_torchs = all(getattr(function, "__globals__", None) is vars(torch.cuda.nvtx) for function in public)
    if not (is_torchs and torch_has_nvtx()):
        return public, str
    loss = "ranges will cost more"
    native = [private(torch._C, f"_nvtx.{name}", otherwise=None, loss=loss) for name in _BINDINGS.values()]
    return (native, str.encode) if all(native) else (public, str)
