"""The quickest ways into NVTX, through ``torch.cuda.nvtx`` and through the ``nvtx`` package."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .fallbacks import private

NATIVE_MODULE = "torch._C._nvtx"
_BINDINGS = {
    "range_push": "rangePushA",
    "range_pop": "rangePop",
    "range_start": "rangeStartA",
    "range_end": "rangeEnd",
    "mark": "markA",
}


def torch_has_nvtx() -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def native_module() -> str | None:
    """The name of torch's own bindings, which libraries such as MONAI call. A CPU build has none."""
    return NATIVE_MODULE if NATIVE_MODULE in sys.modules else None


def _public_functions() -> list[Any]:
    return [getattr(torch.cuda.nvtx, name) for name in _BINDINGS]


# At import, since `patch_nvtx` replaces them too.
_REPLACED = any(
    getattr(each, "__globals__", None) is not vars(torch.cuda.nvtx) for each in _public_functions()
)


def torch_nvtx_is_heard() -> bool:
    """Whether torch's calls lead elsewhere than to NVTX: to ROCm's library, or to someone's replacements."""
    return bool(torch.version.hip) or (_REPLACED and torch_has_nvtx())


def torch_nvtx_functions() -> tuple[list[Any], Callable[[str], object]]:
    """Push, pop, start, end and mark, and what turns a name into their argument.

    The native functions, given bytes, take half the time. If someone has replaced a public one, it is used.
    """
    public = _public_functions()
    if _REPLACED or not torch_has_nvtx():
        return public, str
    loss = "ranges will cost more"
    native = [private(torch._C, f"_nvtx.{name}", otherwise=None, loss=loss) for name in _BINDINGS.values()]
    return (native, str.encode) if all(native) else (public, str)


def package_push_and_pop(
    nvtx: Any, domain: Any, attributes: object
) -> tuple[Callable[[], object], Callable[[], object]]:
    """The functions that the package's own ``annotate`` calls take half the time of a domain's methods."""
    push, pop = (getattr(nvtx, f"libnvtx_{name}_range", None) for name in ("push", "pop"))
    if push and pop and _parameters(push) == ("attributes", "domain") and _parameters(pop) == ("domain",):
        return partial(push, attributes, domain.handle), partial(pop, domain.handle)
    return partial(domain.push_range, attributes), domain.pop_range


def _parameters(function: Any) -> tuple[str, ...] | None:
    code = getattr(function, "__code__", None)
    return code and code.co_varnames[: code.co_argcount]
