"""``patch_nvtx``: route other libraries' NVTX calls through ours."""

from collections.abc import Callable, Iterable, Iterator

from ..internals.patches import Patch
from ..selection import warn_if_switched_late
from . import chosen
from .choice import IMPLEMENTATION
from .handle import Handle

_NATIVE = {"rangePushA": "range_push", "rangePop": "range_pop", "rangeStartA": "range_start"}
_NATIVE |= {"rangeEnd": "range_end", "markA": "mark"}


class _Shared:
    """Patches that stay until the last handle that has asked for them is removed."""

    def __init__(self, install: Callable[[], Iterable[Callable[[], object]]]) -> None:
        self._install, self._handles = install, 0
        self._undo: list[Callable[[], object]] = []

    def acquire(self) -> Callable[[], None]:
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

    They then follow ``ENABLE_NVTX_DECORATOR`` as ours do. With ``record_function``, and while ranges are on,
    ``torch.profiler.record_function`` is a range of ours too. Whatever was compiled so far is compiled again.
    The result undoes this, by ``remove()`` or at the end of a ``with``.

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
    from ..compiler.activate import suspend_nvtx_rules
    from ..internals.nvtx_bindings import native_module
    from ..listeners.nvtx.events import (
        nvtx_package,  # which keeps torch's real functions, so it must come first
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


_nvtx, _record_function = _Shared(_patch_nvtx), _Shared(_patch_record_function)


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
