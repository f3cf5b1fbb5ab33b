"""Implement the class-based no-op range."""

import sys
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.decoratable import is_decoratable
from ..compiler.dynamo.handoff import hand_off_null
from ..internals.skip_dynamo import call_without_dynamo, entry_point, never_compiled
from ..util.diagnostics import warn_once
from .signatures import makes_a_range

NOTHING: Any = object()


class NullRange:
    """A context manager that does nothing. As a decorator, it returns the function unchanged."""

    __slots__ = ()

    @never_compiled
    def __enter__(self) -> None:
        pass

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    @never_compiled
    def __call__(self, function: Any = NOTHING) -> Any:
        if not is_dynamo_compiling() and issubclass(type(function), torch.Tensor):
            call_without_dynamo(warn_of_a_call_with_a_tensor)
        return self if function is NOTHING else function


def warn_of_a_call_with_a_tensor() -> None:
    warn_once(
        "called with a tensor",
        "a range was called with a tensor, which it returns as it is. A module that is passed alone is a"
        " name; to give it a range, write NVTXRangeDecorator()(module)",
    )


_SHARED = NullRange()


@never_compiled
def null_range() -> Any:
    """Return a no-op range. Dynamo calls this to recreate one after a graph break."""
    if is_dynamo_compiling():
        return hand_off_null(msg=None, again=null_range)
    return _SHARED


# A function in spite of its name: Dynamo gives up on a frame that has a graph break inside an
# instance of any class of ours, so while it traces this must return something else.
@entry_point
@makes_a_range
def NullContextDecoratorCompat(_: object, /, msg: object = None, *args: object, **kwargs: object) -> Any:
    """Create a range that does nothing, using a plain context manager class.

    While ranges are off, ``NVTXRangeDecorator`` is this function if torch is older than 2.7, Torch-TensorRT
    is older than 2.9, or either version is unreadable. It accepts the arguments below but emits nothing.
    """
    if is_dynamo_compiling():
        return hand_off_null(msg=msg, again=null_range)
    if type(msg) is not str and is_decoratable(msg, sys._getframe().f_back):
        return msg
    return _SHARED
