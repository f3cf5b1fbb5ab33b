"""Handle the attributes that Dynamo uses to unwrap its own decorators, such as ``torch.compile``."""

from collections.abc import Callable
from typing import Any

_UNWRAPPED = "_torchdynamo_orig_callable"
_WRAPPER_ID = "_torchdynamo_wrapper_id"
_INLINED = "_torchdynamo_inline"


def take_over_attributes(wrapper: Any, wrapped: Any, wrap: Callable[[Any], Any]) -> None:
    """Fix the attributes copied by ``functools.update_wrapper`` that would let Dynamo bypass ``wrapper``.

    When a compiled function is compiled again, Dynamo starts from the original function. This makes it start
    from ``wrap(original)`` instead.
    """
    attributes = vars(wrapper)
    attributes.pop(_INLINED, None)
    if _UNWRAPPED in attributes and attributes.get(_WRAPPER_ID, id(wrapped)) == id(wrapped):
        attributes[_UNWRAPPED] = wrap(attributes[_UNWRAPPED])
        attributes[_WRAPPER_ID] = id(wrapper)


def is_dynamos(attribute: str) -> bool:
    """Return whether Dynamo uses this attribute to unwrap a decorator."""
    return attribute in (_UNWRAPPED, _WRAPPER_ID, _INLINED)
