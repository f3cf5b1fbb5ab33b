"""``patch_nvtx``: route other libraries' NVTX calls through ours."""

from typing import Any

import torch

from .. import ranges
from ..internals.frames import entry_point
from .handle import Handle

_replaced: list[tuple[object, str, object]] = []
_handles = 0


@entry_point
def annotate(
    _: object,
    /,
    message: object = None,
    color: Any = None,
    domain: Any = None,
    category: Any = None,
    payload: object = None,
) -> Any:
    """``nvtx.annotate``, whose further positional arguments are not format arguments."""
    return ranges.NVTXRangeDecorator(
        message=message, color=color, domain=domain, category=category, payload=payload
    )


def patch_nvtx() -> Handle:
    """Replace ``torch.cuda.nvtx``'s functions and ``nvtx.annotate`` with ones that are safe to compile.

    They then follow ``ENABLE_NVTX_DECORATOR`` as ours do. Whatever was compiled so far is compiled again.
    """
    from ..compiler.dynamo.nvtx_rules import suspend_rules
    from ..listeners.nvtx import nvtx_package

    global _handles
    _handles += 1
    if _handles == 1:
        suspend_rules()
        _replace(torch.cuda.nvtx, "range", ranges.NVTXRangeDecorator)
        for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
            _replace(torch.cuda.nvtx, name, getattr(ranges, name))
        if nvtx_package() is not None:
            _replace(nvtx_package(), "annotate", annotate)
    return Handle(_release)


def _replace(module: object, name: str, replacement: object) -> None:
    _replaced.append((module, name, getattr(module, name)))
    setattr(module, name, replacement)


def _release() -> None:
    from ..compiler.dynamo.nvtx_rules import restore_rules

    global _handles
    _handles -= 1
    if _handles == 0:
        while _replaced:
            setattr(*_replaced.pop())
        restore_rules()
