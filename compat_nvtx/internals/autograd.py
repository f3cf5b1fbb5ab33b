"""Hand values to a backward pass: from a compiled forward graph, and from the thread that starts it."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .fallbacks import give_up
from .frames import never_compiled

LOSS = "backward ranges will show templates, lack their modules or be counted in pieces"
THREADS_LOSS = "ranges that run on autograd's threads will be timed outside the range around backward()"
_GIVEN = "compat_nvtx_caller"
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


@contextlib.contextmanager
def for_its_threads(value: object) -> Iterator[None]:
    """Autograd copies torch's thread-local state to the threads that run a backward pass."""
    before = given_to_this_thread()
    _give(value)
    try:
        yield
    finally:
        if before is None and hasattr(torch._C, "_remove_obj_from_tls"):  # older releases cannot
            torch._C._remove_obj_from_tls(_GIVEN)
        else:
            _give(before)


def _give(value: object) -> None:
    """Older releases of torch take no reference to what they store, yet release one. So they get ours."""
    box = [value]  # a new object, whose count no other thread changes
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(box))
    references = sys.getrefcount(box)
    torch._C._stash_obj_in_tls(_GIVEN, box)
    if sys.getrefcount(box) > references:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(box))


def given_to_this_thread() -> Any:
    try:
        return torch._C._get_obj_in_tls(_GIVEN)[0] if torch._C._is_key_in_tls(_GIVEN) else None
    except Exception as error:
        give_up("backward", error, THREADS_LOSS)
        return None


def is_in_a_backward_pass() -> bool:
    try:
        return torch._C._current_graph_task_id() != -1
    except Exception as error:
        give_up("backward", error, THREADS_LOSS)
        return False
