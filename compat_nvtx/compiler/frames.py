"""Keep Dynamo from compiling our own functions, without importing it.

While a compiled call is on the stack, Dynamo is offered every Python frame that starts. A range
function compiled as such a frame would take its trace-time branch, and the range would be lost.
Marked code can still be inlined into a user's frame.
"""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_eval_frame: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
_set_eval_frame: Callable[[object], object] = getattr(_eval_frame, "set_eval_frame", lambda callback: None)


def skip_code(code: CodeType) -> None:
    try:
        if hasattr(_eval_frame, "set_code_exec_strategy"):
            action = _eval_frame._FrameAction
            _eval_frame.set_code_exec_strategy(code, _eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT))
        else:
            _eval_frame.skip_code(code)
    except Exception:
        pass  # Dynamo skips frames that hold no tensor anyway, which is nearly all of ours


def never_compiled(function: F) -> F:
    skip_code(function.__code__)
    return function


@never_compiled
def call_unseen(function: Callable[..., T], *args: Any) -> T:
    """Call ``function`` with Dynamo off, for code that may call anything, such as ``Tensor.__format__``."""
    callback = _set_eval_frame(None)
    try:
        return function(*args)
    finally:
        _set_eval_frame(callback)
