"""Implement ``patch_nvtx``, which routes other libraries' NVTX calls through ours."""

from collections.abc import Callable, Iterable, Iterator

from ..internals.patches import Patch
from ..selection import warn_if_switched_late
from . import chosen
from .choice import IMPLEMENTATION
from .handle import Handle

_NATIVE = {"rangePushA": "range_push", "rangePop": "range_pop", "rangeStartA": "range_start"}
_NATIVE |= {"rangeEnd": "range_end", "markA": "mark"}


class _RefCountedPatches:
    """A reference-counted group of patches, which stays installed until its last handle is removed."""

    def __init__(self, install: Callable[[], Iterable[Callable[[], object]]]) -> None:
        self._install, self._handles = install, 0
        self._undo: list[Callable[[], object]] = []

    def acquire(self) -> Callable[[], None]:
        """Install the patches if necessary, and return the function that releases them."""
        self._handles += 1
        if self._handles == 1:
            self._undo += self._install()
        return self._release

    def _release(self) -> None:
        self._handles -= 1
        while self._undo and not self._handles:
            self._undo.pop()()


def patch_nvtx(*, record_function: bool = False) -> Handle:
    """Replace the NVTX functions of torch and of the ``nvtx`` package with ones that are safe to compile.

    They then follow ``ENABLE_NVTX_DECORATOR`` as ours do. Code that was already compiled is recompiled.

    Args:
        record_function: Whether ``torch.profiler.record_function`` should open one of our ranges too. This
            has no effect while ranges are off.

    Returns:
        A handle that undoes the patches on ``remove()`` or at the end of a ``with`` block.

    >>> import torch
    >>> from compat_nvtx import patch_nvtx
    >>> with patch_nvtx(), torch.cuda.nvtx.range("theirs"):
    ...     torch.ones(1)
    tensor([1.])
    """
    warn_if_switched_late()
    wanted = [_nvtx, _record_function] if record_function and IMPLEMENTATION == "live" else [_nvtx]
    return Handle(*[each.acquire() for each in wanted])


def _patch_nvtx() -> Iterator[Callable[[], object]]:
    """Install the NVTX patches, and yield an undo function for each one."""
    from ..compiler.activate import suspend_nvtx_rules
    from ..internals.nvtx_bindings import native_module
    from ..listeners.nvtx.events import (
        nvtx_package,  # its module saves torch's real functions, so import it before patching
    )

    yield suspend_nvtx_rules()
    yield _replace("torch.cuda.nvtx:range", chosen.NVTXRangeDecorator)
    for native, name in _NATIVE.items():
        yield _replace(f"torch.cuda.nvtx:{name}", getattr(chosen, name))
        if module := native_module():
            yield _replace(f"{module}:{native}", getattr(chosen, name))
    if package := nvtx_package():
        from ..compiler.dynamo.classes import PATCHES
        from .nvtx_package import REPLACEMENTS

        yield from _installed(PATCHES)
        yield from (
            _replace(f"nvtx:{name}", new) for name, new in REPLACEMENTS.items() if hasattr(package, name)
        )


def _patch_record_function() -> Iterator[Callable[[], object]]:
    from ..compiler.activate import compile_anew
    from .record_function import PATCHES

    compile_anew()
    yield from _installed(PATCHES)


def _installed(patches: Iterable[Patch]) -> Iterator[Callable[[], object]]:
    for patch in patches:
        patch.install()
        yield patch.undo


_nvtx, _record_function = _RefCountedPatches(_patch_nvtx), _RefCountedPatches(_patch_record_function)


def _replace(target: str, replacement: object) -> Callable[[], None]:
    patch = Patch(
        target,
        lambda original: replacement,
        purpose="make another library's NVTX calls safe to compile",
        cause="Dynamo breaks the graph at each call of NVTX",
        stage="patch_nvtx",
        loss="some NVTX calls are not patched",
    )
    patch.install()
    return patch.undo
