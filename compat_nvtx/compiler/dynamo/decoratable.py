"""What both the decorator and the tracer need to know about decorated functions."""

import weakref
from types import CodeType

import torch

from ...internals.frames import never_compiled

_only_keys: "weakref.WeakKeyDictionary[CodeType, str | None]" = weakref.WeakKeyDictionary()


@never_compiled
def is_decoratable(value: object) -> bool:
    """Whether ``NVTXRangeDecorator(value)`` decorates it.

    Classes and modules are callable, but passed alone they are names: ``NVTXRangeDecorator(self)``.
    """
    kind = type(value)
    if issubclass(kind, (classmethod, property)):
        return True
    return callable(value) and not issubclass(kind, (type, torch.nn.Module))


def note_decoration(wrapper: CodeType, key: str) -> None:
    _only_keys[wrapper] = key if _only_keys.get(wrapper, key) == key else None


def has_one_label(wrapper: CodeType) -> bool:
    """False if one function was decorated under several names, which then share compiled code."""
    return _only_keys.get(wrapper) is not None
