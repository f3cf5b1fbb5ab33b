"""The class-based null context."""

from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.decoratable import is_decoratable
from ..compiler.dynamo.handoff import hand_off_null
from ..internals.frames import entry_point, never_compiled


class NullRange:
    __slots__ = ()

    @never_compiled
    def __enter__(self) -> None:
        pass

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    @never_compiled
    def __call__(self, function: Any) -> Any:
        return function

    def __reduce__(self) -> tuple[Any, ...]:
        from . import restore_range

        return restore_range, ()


_SHARED = NullRange()


# A function in spite of its name: Dynamo gives up on a frame that has a graph break inside an
# instance of any class of ours, so while it traces this must return something else.
@entry_point
def NullContextDecoratorCompat(_: object, /, msg: object = None, *args: object, **kwargs: object) -> Any:
    """A range that does nothing, as a context manager or a decorator."""
    if is_dynamo_compiling():
        return hand_off_null(msg=msg)
    if type(msg) is not str and is_decoratable(msg):
        return msg
    return _SHARED
