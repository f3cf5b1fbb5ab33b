"""The ``comptime`` callbacks of the hand-off. Each leaves the plain null context if it cannot do better."""

import contextlib
from typing import Any

from ...diagnostics import warn_once
from .. import activate as install
from ..support import give_up

__all__ = ["comptime", "swap_live", "swap_null", "warn"]


def _without_comptime(callback: object) -> None:
    pass


try:
    from torch._dynamo.comptime import comptime
except Exception:
    comptime = _without_comptime


def _translator(context: Any) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def swap_null(context: Any) -> None:
    try:
        from .null_variable import null_result

        tx = _translator(context)
        tx.symbolic_locals["result"] = null_result(tx.symbolic_locals["msg"])
    except Exception:
        pass  # all that is lost is decorating a function that is defined in compiled code


def swap_live(context: Any) -> None:
    # Without the patch, Dynamo could not enter the range again after a graph break.
    if not install.dynamo_is_patched:
        return swap_null(context)
    try:
        from .range_variable import live_result

        tx = _translator(context)
        local = tx.symbolic_locals
        action = local["action"].as_python_constant()
        local["result"] = live_result(tx, action, local["msg"], local["args"], local["kwargs"])
    except Exception as error:
        give_up("tracing", error)
        swap_null(context)


def warn(context: Any) -> None:
    with contextlib.suppress(Exception):
        message = context.get_local("message").as_python_constant()
        warn_once(message, message)
