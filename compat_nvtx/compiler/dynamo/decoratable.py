"""Decide whether the first argument of ``NVTXRangeDecorator`` is a name or something to decorate."""

import dis
import functools
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

import torch

from ...internals.skip_dynamo import call_without_dynamo, never_compiled

_OF_A_CALL = ("CALL", "PRECALL", "CALL_FUNCTION", "EXTENDED_ARG")


@never_compiled
def is_decoratable(value: object, caller: FrameType | None = None) -> bool:
    """Return whether ``value`` should be decorated rather than used as a name.

    Callables and descriptors are decorated, but an ``nn.Module`` is a name. A class is decorated only if
    ``caller`` is about to store the result under the class's name, as the ``@`` syntax does.
    """
    kind = type(value)
    if issubclass(kind, type):
        return caller is not None and call_without_dynamo(
            _stored_as, caller.f_code, caller.f_lasti
        ) == name_of(value)
    return (callable(value) or hasattr(kind, "__get__")) and not issubclass(kind, torch.nn.Module)


@never_compiled
def name_of(cls: Any) -> str:
    return str(type.__dict__["__name__"].__get__(cls))  # past any metaclass


@functools.lru_cache(1024)
def _stored_as(code: CodeType, offset: int) -> object:
    return stored_as(each for each in dis.get_instructions(code) if each.offset > offset)


def stored_as(following: Iterable[Any]) -> object:
    """Return the name under which ``following`` stores a call's result, skipping further decorator calls."""
    store = next((each for each in following if each.opname not in _OF_A_CALL), None)
    if store is None or not store.opname.startswith("STORE_"):
        return None
    return store.argval[0] if type(store.argval) is tuple else store.argval
