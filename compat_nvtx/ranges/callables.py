"""Wrap a decorated function in a proxy object when a plain wrapper function would not work."""

import functools
import sys
import types
from typing import Any

from ..compiler.dynamo.stand_ins import FunctionProxyBase
from ..internals.skip_dynamo import never_compiled
from ..labels import Label
from ..util.signals import reraise_from_handler


def is_importable(target: Any) -> bool:
    """Return whether ``target``'s module and qualified name resolve to it, as pickle requires."""
    try:
        return bool(
            functools.reduce(getattr, target.__qualname__.split("."), sys.modules[target.__module__])
            is target
        )
    except Exception as error:
        reraise_from_handler(error)
        return False


@never_compiled
def _attribute_owners(wrapper: Any, attribute: str) -> list[Any]:
    """Return the objects that store ``attribute``, with the one to read from last.

    A public attribute belongs to the original function. The wrapper keeps a copy for Dynamo to read.
    """
    is_shared = not attribute.startswith("_") and hasattr(wrapper.__wrapped__, "__dict__")
    return [wrapper, wrapper.__wrapped__] if is_shared else [wrapper]


class RangedFunction(FunctionProxyBase):
    """A proxy for the wrapper of a function that is still importable or keeps state in its attributes.

    Pickle stores a plain function by name, and refuses one whose name resolves to another object, as the name
    of ``NVTXRangeDecorator("act")(F.relu)`` does. A plain wrapper also could not forward attribute access to
    the original. ``decorate`` returns this proxy in those two cases.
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
        if name in ("_nvtx_ranged", "_nvtx_label", "__copy__", "__deepcopy__"):
            return object.__getattribute__(self, name)
        return getattr(_attribute_owners(self._nvtx_ranged, name)[-1], name)

    def __setattr__(self, name: str, value: object) -> None:
        for holder in _attribute_owners(self._nvtx_ranged, name):
            setattr(holder, name, value)

    def __delattr__(self, name: str) -> None:
        *copies, holder = _attribute_owners(self._nvtx_ranged, name)
        delattr(holder, name)
        for copy in copies:
            vars(copy).pop(name, None)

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
