"""The generator-based null context."""

import sys
from collections.abc import Iterator
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.decoratable import is_decoratable
from ..compiler.dynamo.handoff import hand_off_null
from ..internals.skip_dynamo import entry_point, never_compiled
from .null_class import NullRange, null_range
from .signatures import makes_a_range

# One for each body that is running. They are all alike, so it does not matter which of them an exit ends.
_suspended: list[Iterator[None]] = []


@never_compiled
def _empty_scope() -> Iterator[None]:
    yield


class GeneratorNullRange(NullRange):
    """Each entry starts a generator of its own, so unlike ``@contextmanager`` it can be reused."""

    __slots__ = ()

    @never_compiled
    def __enter__(self) -> None:
        if not is_dynamo_compiling():  # which would guard on the list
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
    """A range that does nothing. ``NVTXRangeDecorator`` is this until ``ENABLE_NVTX_DECORATOR=1``."""
    if is_dynamo_compiling():
        return hand_off_null(msg=msg, again=null_range)
    if type(msg) is not str and is_decoratable(msg, sys._getframe().f_back):
        return msg
    return _SHARED
