"""``patch_nvtx``: route other libraries' NVTX calls through ours."""

from collections.abc import Callable
from typing import Any

from ..internals.frames import entry_point
from ..internals.patches import Patch
from ..late_switch import warn_if_switched_late
from . import chosen
from .handle import Handle

_undo: list[Callable[[], None]] = []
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
    return chosen.NVTXRangeDecorator(
        message=message, color=color, domain=domain, category=category, payload=payload
    )


def patch_nvtx() -> Handle:
    """Replace ``torch.cuda.nvtx``'s functions and ``nvtx.annotate`` with ones that are safe to compile.

    They then follow ``ENABLE_NVTX_DECORATOR`` as ours do. Whatever was compiled so far is compiled again.
    The result undoes this, by ``remove()`` or at the end of a ``with``.

    >>> import torch
    >>> from compat_nvtx import patch_nvtx
    >>> with patch_nvtx(), torch.cuda.nvtx.range("theirs"):
    ...     torch.ones(1)
    tensor([1.])
    """
    from ..compiler.activate import suspend_nvtx_rules
    from ..listeners.nvtx import nvtx_package  # which keeps torch's real functions, so it must come first

    warn_if_switched_late()
    global _handles
    _handles += 1
    if _handles == 1:
        _undo.append(suspend_nvtx_rules())
        _replace("torch.cuda.nvtx:range", chosen.NVTXRangeDecorator)
        for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
            _replace(f"torch.cuda.nvtx:{name}", getattr(chosen, name))
        if nvtx_package() is not None:
            _replace("nvtx:annotate", annotate)
    return Handle(_release)


def _replace(target: str, replacement: object) -> None:
    patch = Patch(
        target,
        lambda original: replacement,
        purpose="make another library's NVTX calls safe to compile",
        stage="patch_nvtx",
        loss="some NVTX calls are not patched",
    )
    patch.install()
    _undo.append(patch.undo)


def _release() -> None:
    global _handles
    _handles -= 1
    while _undo and not _handles:
        _undo.pop()()
