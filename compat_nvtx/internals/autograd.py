"""Pass values into a backward pass, from a compiled forward graph or from the thread that starts it."""

import contextlib
import ctypes
import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .fallbacks import warn_of_lost_feature
from .patches import Hook, around
from .skip_dynamo import call_without_dynamo, never_compiled

LOSS = "backward ranges will show templates, lack their modules or be counted in pieces"
THREADS_LOSS = "ranges that run on autograd's threads will be timed outside the range around backward()"
_TLS_KEY = "compat_nvtx_caller"
_SAVED = "_compat_nvtx_saved"
_MAX_FRAMES_UP = 24


class PassStart(NamedTuple):
    """The arguments of a backward pass that affect its ranges."""

    outputs: Sequence[Any]
    inputs: Sequence[Any]
    accumulates: bool
    keeps_graph: bool


@dataclasses.dataclass(eq=False)
class _SharedPass:
    value: object
    caller: int
    began_alone: bool = False


_Wrapper = Callable[[PassStart], contextlib.AbstractContextManager[object]]
_around_each_pass: list[_Wrapper] = []
"""Each backward pass runs inside these context managers, outermost first."""
shared_passes: list[_SharedPass] = []
"""These are the running passes, oldest first. While there are none, the lookup can be skipped."""


def wrap_each_pass(wrapper: _Wrapper, *, outermost: bool = False) -> None:
    """Register a context manager factory to run around every backward pass."""
    _around_each_pass.insert(0 if outermost else len(_around_each_pass), wrapper)


@around(
    "torch.autograd.graph:_engine_run_backward",
    purpose="give an eager backward pass its ranges, inside those around backward()",
    cause="torch has no hook at the start and the end of a backward pass",
    stage="backward",
    loss=THREADS_LOSS,
)
def _run_backward(
    t_outputs: Sequence[Any],
    gradients: object = (),
    keep_graph: bool = False,
    create_graph: bool = False,
    inputs: Sequence[Any] = (),
    *_: object,
    accumulate_grad: bool = True,
    **__: object,
) -> Hook:
    # A compiled function may have called backward(), so keep Dynamo from compiling our helpers.
    undo = call_without_dynamo(_begin_pass, t_outputs, inputs, accumulate_grad, keep_graph)
    try:
        yield
    finally:
        call_without_dynamo(undo.close)
    return None


def _begin_pass(*arguments: Any) -> contextlib.ExitStack:
    with contextlib.ExitStack() as undo:
        for make in _around_each_pass:
            undo.enter_context(make(PassStart(*arguments)))
        return undo.pop_all()


PATCHES = (_run_backward,)


@never_compiled
def save_for_backward(value: object) -> None:
    """Store ``value`` on the ``ctx`` of the autograd function in which AOTAutograd runs this graph."""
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
def saved_on(node: object) -> Any:
    """Return what the forward graph of an autograd node stored with ``save_for_backward``, or None."""
    return getattr(node, _SAVED, None)


@never_compiled
def saved_by_forward() -> tuple[Any, int]:
    """Return the value that the running node's forward graph saved (or None), and the pass's id."""
    if not _run_backward.calls:
        call_without_dynamo(require_a_seen_pass)
    try:
        return saved_on(torch._C._current_autograd_node()), torch._C._current_graph_task_id()
    except Exception as error:
        warn_of_lost_feature("backward", error, LOSS)
        return None, -1


@contextlib.contextmanager
def shared_with_its_threads(value: object) -> Iterator[None]:
    """Share ``value``, which may be None, with the threads of a backward pass. Every pass must call this.

    A pass that begins alone owns each autograd thread that no later pass has marked as its own. The mark is
    in torch's thread-local state, which we avoid where we can: gloo's threads copy it and need the GIL to
    release it, while DDP's destructor holds the GIL and waits for them.
    """
    own = _SharedPass(value, threading.get_ident())
    try:
        shared_passes.append(own)
        own.began_alone = shared_passes[0] is own
        needs_a_mark = not own.began_alone and any(each.value is not None for each in shared_passes.copy())
        with _marked(value) if needs_a_mark else contextlib.nullcontext():
            yield
    finally:
        if own in shared_passes:
            shared_passes.remove(own)


@contextlib.contextmanager
def _marked(value: object) -> Iterator[None]:
    before = _stashed()
    _stash_in_tls([value])
    try:
        yield
    finally:
        if not before and hasattr(torch._C, "_remove_obj_from_tls"):  # missing in torch 2.11
            torch._C._remove_obj_from_tls(_TLS_KEY)
        else:
            _stash_in_tls(before)


def _stash_in_tls(values: Sequence[object]) -> None:
    """Store one value, or none, in torch's thread-local state, which autograd copies to its threads.

    Up to 2.11, torch releases a reference that it never took, so we add one for it.
    """
    box = list(values)  # a fresh object, so no other thread changes its reference count
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(box))
    references = sys.getrefcount(box)
    torch._C._stash_obj_in_tls(_TLS_KEY, box)
    if sys.getrefcount(box) > references:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(box))


def require_a_seen_pass() -> None:
    """Warn if a backward pass is running although none has ever gone through our patch."""
    if _run_backward.is_applied and is_in_a_backward_pass():
        _run_backward.require_a_call()


def shared_with_this_thread() -> Any:
    """Return the value that ``shared_with_its_threads`` made visible here, or None."""
    if stashed := _stashed():
        return stashed[0]
    for oldest in shared_passes[:1]:  # a slice, since another thread may empty the list
        if oldest.began_alone and (oldest.caller == threading.get_ident() or is_in_a_backward_pass()):
            return oldest.value
    return None


def _stashed() -> Sequence[object]:
    try:
        return torch._C._get_obj_in_tls(_TLS_KEY) if torch._C._is_key_in_tls(_TLS_KEY) else ()
    except Exception as error:
        warn_of_lost_feature("backward", error, THREADS_LOSS)
        return ()


def is_in_a_backward_pass() -> bool:
    try:
        return torch._C._current_graph_task_id() != -1
    except Exception as error:
        warn_of_lost_feature("backward", error, THREADS_LOSS)
        return False
