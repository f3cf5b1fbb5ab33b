"""What stands in for a decorated callable where a plain function cannot."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from ..compiler.dynamo.stand_ins import FunctionStandIn
from ..internals.decorators import is_dynamos
from ..internals.frames import never_compiled
from ..labels import Label


def is_importable(target: Any) -> bool:
    """Whether its module and its qualified name lead to this very object, which is how pickle finds it."""
    try:
        return bool(
            functools.reduce(getattr, target.__qualname__.split("."), sys.modules[target.__module__])
            is target
        )
    except Exception:
        return False


class RangedCallable:
    """For a callable that is not a function: a bound method, a builtin."""

    def __init__(self, target: Any, ranged: Callable[..., Any], label: Label) -> None:
        self.__wrapped__ = target
        self.__doc__ = getattr(target, "__doc__", None)
        self._nvtx_ranged = ranged
        self._nvtx_label = label

    @never_compiled
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._nvtx_ranged(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        # Through its private attributes, Dynamo would find the way past us.
        if name in ("__wrapped__", "__deepcopy__") or is_dynamos(name):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


class RangedPartial(RangedCallable):
    """From Python 3.14, a partial in a class body binds as a method."""

    if sys.version_info >= (3, 14):  # older releases of Dynamo cannot call an object that has __get__

        @never_compiled
        def __get__(self, instance: object, owner: type | None = None) -> Any:
            return self if instance is None else types.MethodType(self, instance)


class RangedFunction(FunctionStandIn):
    """For a function that stays importable under its own name, as in ``NVTXRangeDecorator("act")(F.relu)``.

    Pickle stores a real function by its name alone, and refuses one whose name leads to another. This passes
    for the wrapper, whose attributes it shares, and can say how it is to be pickled.
    """

    __slots__ = ("__weakref__", "_nvtx_label", "_nvtx_ranged")

    def __init__(self, ranged: Any, label: Label) -> None:
        super().__init__()
        ranged._nvtx_ranged = ranged  # torch's stored guards rebuild this object as that function
        object.__setattr__(self, "_nvtx_ranged", ranged)
        object.__setattr__(self, "_nvtx_label", label)

    @never_compiled
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._nvtx_ranged(*args, **kwargs)

    @never_compiled
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self._nvtx_ranged, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        setattr(owner, name, self._nvtx_ranged)  # a method is pickled through its class

    @never_compiled
    def __getattribute__(self, name: str) -> Any:
        is_own = name in ("_nvtx_ranged", "_nvtx_label", "__copy__", "__deepcopy__")
        return object.__getattribute__(self, name) if is_own else getattr(self._nvtx_ranged, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._nvtx_ranged, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._nvtx_ranged, name)

    def __eq__(self, other: object) -> bool:
        return self._nvtx_ranged is (other._nvtx_ranged if type(other) is RangedFunction else other)

    def __hash__(self) -> int:
        return hash(self._nvtx_ranged)

    def __copy__(self) -> "RangedFunction":
        return self

    def __deepcopy__(self, memo: object) -> "RangedFunction":
        return self

    def __repr__(self) -> str:
        return repr(self._nvtx_ranged)
