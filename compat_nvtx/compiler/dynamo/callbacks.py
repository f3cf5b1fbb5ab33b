"""The ``comptime`` callbacks of the hand-off. If one fails, the plain ``nullcontext`` stays in place."""

import os
from typing import Any

from ...internals.fallbacks import warn_of_lost_feature, warning_on_failure
from ...selection import warn_if_switched_late
from ...util.diagnostics import warn_once
from .decorated import WRAPPER_FILE

__all__ = ["comptime", "enter_null", "follow_module", "stay_unnoticed", "swap_live", "swap_null", "warn"]

_NULL_LOSS = (
    "a range that is used as a decorator in compiled code, or kept across a graph break, may break graphs"
)
_OUR_FILES = (os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep, WRAPPER_FILE)


def _without_comptime(callback: object) -> None:
    pass


try:
    from torch._dynamo.comptime import comptime
except Exception as error:
    warn_of_lost_feature("the hand-off", error)
    comptime = _without_comptime


def _translator(context: Any) -> Any:
    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    _clear_side_effect_flag(tx)
    return tx


def _clear_side_effect_flag(tx: Any) -> None:
    """Clear the flag that our calls of ``is_dynamo_compiling()`` set on the translator.

    Dynamo normally skips a frame without ops, but not if that flag is set.
    """
    while tx is not None and tx.f_code.co_filename.startswith(_OUR_FILES):
        tx.inconsistent_side_effects = False
        tx = getattr(tx, "parent", None)  # the outermost has none


def stay_unnoticed(context: Any) -> None:
    """Undo the side effect of calling ``is_dynamo_compiling()`` in our code."""
    with warning_on_failure("the hand-off", _NULL_LOSS):
        _translator(context)


def swap_null(context: Any) -> None:
    """Replace the hand-off's result with a no-op range, or with the function being decorated."""
    warn_if_switched_late()
    with warning_on_failure("the hand-off", _NULL_LOSS):
        from .null_variable import null_result

        tx = _translator(context)
        local = tx.symbolic_locals
        local["result"] = null_result(tx, local["msg"], local["kind"], local["again"])


def enter_null(context: Any) -> None:
    with warning_on_failure("the hand-off", _NULL_LOSS):
        tx = _translator(context)
        tx.symbolic_locals["self"].enter_by_hand(tx)


def swap_live(context: Any) -> None:
    """Replace the hand-off's result with that of the live action, such as a range that tags nodes."""
    with warning_on_failure("tracing"):
        from .actions import inert_result, live_result

        tx = _translator(context)
        local = tx.symbolic_locals
        local["result"] = inert_result(tx, local)
        action = local["action"].as_python_constant()
        local["result"] = live_result(tx, action, local["msg"], local["args"], local["kwargs"], local["kind"])


def follow_module(context: Any) -> None:
    """Open or close a module's range while Dynamo traces ``Module._call_impl``."""
    with warning_on_failure("tracing"):
        from .module_variable import follow_call_impl

        tx = _translator(context)
        local = tx.symbolic_locals
        follow_call_impl(tx.parent, local["module"].realize(), local["entering"].as_python_constant())


def warn(context: Any) -> None:
    with warning_on_failure("the hand-off", _NULL_LOSS):
        message = _translator(context).symbolic_locals["message"].as_python_constant()
        warn_once(message, message)
