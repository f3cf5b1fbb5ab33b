"""What Dynamo traces in place of a range.

``nullcontext()`` is the one context manager that every release can enter, and re-enter after a
graph break. A ``comptime`` callback then improves on it; if that fails, the null context stays.

The imports are inside the functions because Dynamo runs them while it traces: nothing that needs
``torch._dynamo`` is loaded until something is compiled. The arguments are left unread here, since
reading one makes Dynamo guard on it and recompile when it changes.
"""

from contextlib import nullcontext
from typing import Any


def hand_off_null(*, msg: object) -> Any:
    from compat_nvtx.compiler.dynamo.callbacks import comptime, swap_null

    result = nullcontext()
    comptime(swap_null)
    return result


def hand_off_live(action: str, msg: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    from compat_nvtx.compiler.dynamo.callbacks import comptime, swap_live

    result = nullcontext()
    comptime(swap_live)
    return result


def warn_while_tracing(message: str) -> None:
    from compat_nvtx.compiler.dynamo.callbacks import comptime, warn

    comptime(warn)
