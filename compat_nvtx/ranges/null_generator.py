"""The generator-based null context."""

from collections.abc import Iterator
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.decoratable import is_decoratable
from ..compiler.dynamo.handoff import hand_off_null
from ..internals.frames import entry_point, never_compiled
from .null_class import NullRange


@never_compiled
def _empty_scope() -> Iterator[None]:
    yield


class GeneratorNullRange(NullRange):
    """Each entry runs a generator of its own, so unlike ``@contextmanager`` it is reusable and shareable."""

    __slots__ = ()

    @never_compiled
    def __enter__(self) -> None:
        for _ in _empty_scope():
            pass


_SHARED = GeneratorNullRange()


@entry_point
def nullcontext_decorator(_: object, /, msg: object = None, *args: object, **kwargs: object) -> Any:
    """A range that does nothing, as a context manager or a decorator."""
    if is_dynamo_compiling():
        return hand_off_null(msg=msg)
    if type(msg) is not str and is_decoratable(msg):
        return msg
    return _SHARED
