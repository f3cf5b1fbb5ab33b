"""Implement the generator-based no-op range."""

import sys
from collections.abc import Iterator
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.decoratable import is_decoratable
from ..compiler.dynamo.handoff import hand_off_null
from ..internals.skip_dynamo import entry_point, never_compiled
from .null_class import NullRange, null_range
from .signatures import makes_a_range

# One generator per open `with` block. They are interchangeable, so an exit may finish any of them.
_suspended: list[Iterator[None]] = []


@never_compiled
def _empty_scope() -> Iterator[None]:
    yield


class GeneratorNullRange(NullRange):
    """A no-op range that starts a new generator on each entry, so that it can be reused."""

    __slots__ = ()

    @never_compiled
    def __enter__(self) -> None:
        if not is_dynamo_compiling():  # Dynamo would guard on the list
            scope = _empty_scope()
            next(scope)
            _suspended.append(scope)

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not is_dynamo_compiling():
            try:
                next(_suspended.pop(), None)
            except IndexError:  # it was entered in compiled code
                pass


_SHARED = GeneratorNullRange()


@entry_point
@makes_a_range
def nullcontext_decorator(_: object, /, msg: object = None, *args: object, **kwargs: object) -> Any:
    """Create a range that does nothing, using a generator.

    While ranges are off, ``NVTXRangeDecorator`` is this function, unless the installed versions need
    ``NullContextDecoratorCompat``. It accepts the arguments below but emits nothing. Set
    ``ENABLE_NVTX_DECORATOR=1`` to make ``NVTXRangeDecorator`` create real ranges.
    """
    if is_dynamo_compiling():
        return hand_off_null(msg=msg, again=null_range)
    if type(msg) is not str and is_decoratable(msg, sys._getframe().f_back):
        return msg
    return _SHARED
