"""Define the functions that Dynamo traces in place of a range.

``nullcontext()`` is the one context manager that every release can enter, and re-enter after a graph break. A
``comptime`` callback then improves on it; if that fails, the null context stays.

The imports are inside the functions because Dynamo runs them while it traces: nothing that needs
``torch._dynamo`` is loaded until something is compiled. The arguments are left unread here, since reading one
makes Dynamo guard on it and recompile when it changes.

``kind`` is the class of a live range, and ``again`` a function that makes a null one after a graph break.
"""

from contextlib import nullcontext
from typing import Any

from torch.compiler import is_dynamo_compiling

from ...internals.skip_dynamo import never_compiled


def hand_off_null(*, msg: object, again: object) -> Any:
    """Return a no-op range while tracing, or ``msg`` itself if it is being decorated."""
    from compat_nvtx.compiler.dynamo.callbacks import comptime, swap_null

    result, kind = nullcontext(), NullStandIn  # noqa: F841  (the callback reads it)
    comptime(swap_null)
    return result


def hand_off_live(
    action: str, msg: object, args: tuple[object, ...], kwargs: dict[str, object], kind: type | None = None
) -> Any:
    """Pass a traced call, such as a range, a push or a pop, to ``actions.live_result``."""
    from compat_nvtx.compiler.dynamo.callbacks import comptime, swap_live

    result, null_kind, again = nullcontext(), NullStandIn, _null_again  # noqa: F841
    comptime(swap_live)
    return result


class NullStandIn:
    """The type of a null range while it is traced. ``ExitStack`` calls the methods of the type."""

    def __enter__(self) -> None:
        from compat_nvtx.compiler.dynamo.callbacks import comptime, enter_null

        comptime(enter_null)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass


@never_compiled
def _null_again() -> Any:
    """Recreate the no-op fallback of a failed live range after a graph break."""
    return hand_off_null(msg=None, again=_null_again) if is_dynamo_compiling() else nullcontext()


def hand_off_module(module: object, *, entering: bool) -> None:
    """Open or close a module's range from inside a traced ``Module._call_impl``.

    Dynamo traces that method if the module has hooks, or is called as ``module.__call__(x)``.
    """
    from compat_nvtx.compiler.dynamo.callbacks import comptime, follow_module

    comptime(follow_module)


def hand_off_nothing() -> None:
    """Undo the side effect of ``is_dynamo_compiling()`` for a caller that has no range to hand off."""
    from compat_nvtx.compiler.dynamo.callbacks import comptime, stay_unnoticed

    comptime(stay_unnoticed)


def warn_while_tracing(message: str) -> None:
    from compat_nvtx.compiler.dynamo.callbacks import comptime, warn

    comptime(warn)
