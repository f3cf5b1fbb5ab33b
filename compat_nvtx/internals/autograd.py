"""Hand a value from a compiled forward graph to its backward graph, and tell backward passes apart."""

import sys
from typing import Any

import torch

from .fallbacks import give_up
from .frames import never_compiled

LOSS = "backward ranges will show templates, lack their modules or be counted in pieces"
_SAVED = "_compat_nvtx_saved"
_MAX_FRAMES_UP = 24


@never_compiled
def save_for_backward(value: object) -> None:
    """Put ``value`` on the context of the autograd function that AOTAutograd runs this graph in."""
    frame: Any = sys._getframe()
    for _ in range(_MAX_FRAMES_UP):
        if (frame := frame.f_back) is None:
            return
        code = frame.f_code
        if code.co_varnames[:1] == ("ctx",) and "_functorch" in code.co_filename + frame.f_globals.get(
            "__name__", ""
        ):
            context = frame.f_locals.get("ctx")
            if isinstance(context, torch.autograd.function.FunctionCtx):
                setattr(context, _SAVED, value)
                return


@never_compiled
def saved_by_forward() -> tuple[Any, int]:
    """In a backward graph: what its forward graph saved, or None, and the number of this backward pass."""
    try:
        return getattr(torch._C._current_autograd_node(), _SAVED, None), torch._C._current_graph_task_id()
    except Exception as error:
        give_up("backward", error, LOSS)
        return None, -1
