"""Find the fastest NVTX entry points in ``torch.cuda.nvtx`` and in the ``nvtx`` package."""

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
    """Return the module name of torch's C bindings, which libraries such as MONAI call directly.

    Return None for a CPU build, which has none.
    """
    return NATIVE_MODULE if NATIVE_MODULE in sys.modules else None


def _public_functions() -> list[Any]:
    return [getattr(torch.cuda.nvtx, name) for name in _BINDINGS]


# Check this at import, because `patch_nvtx` replaces these functions later.
_REPLACED = any(
    getattr(each, "__globals__", None) is not vars(torch.cuda.nvtx) for each in _public_functions()
)


def torch_nvtx_is_heard() -> bool:
    """Return whether torch's NVTX calls go to ROCm's library or to another library's replacements."""
    return bool(torch.version.hip) or (_REPLACED and torch_has_nvtx())


def torch_nvtx_functions() -> tuple[list[Any], Callable[[str], object]]:
    """Return the push, pop, start, end and mark functions, and a converter for their name argument.

    The C functions take half the time when given bytes. If another library has replaced any public function,
    the public ones are used instead.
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
    """Return bound push and pop functions from the ``nvtx`` package.

    Those that its ``annotate`` calls are preferred, because they take half the time of a domain's methods.
    """
    push, pop = (getattr(nvtx, f"libnvtx_{name}_range", None) for name in ("push", "pop"))
    if push and pop and _parameters(push) == ("attributes", "domain") and _parameters(pop) == ("domain",):
        return partial(push, attributes, domain.handle), partial(pop, domain.handle)
    return partial(domain.push_range, attributes), domain.pop_range


def _parameters(function: Any) -> tuple[str, ...] | None:
    code = getattr(function, "__code__", None)
    return code and code.co_varnames[: code.co_argcount]
