"""The attributes by which Dynamo sees through its own decorators, such as ``torch.compile``."""

from collections.abc import Callable
from typing import Any

_UNWRAPPED = "_torchdynamo_orig_callable"
_WRAPPER_ID = "_torchdynamo_wrapper_id"
_INLINED = "_torchdynamo_inline"


def take_over_attributes(wrapper: Any, wrapped: Any, wrap: Callable[[Any], Any]) -> None:
    """Mend what ``functools.update_wrapper`` has copied: it leads Dynamo past ``wrapper``.

    Compiling a compiled function again starts from the plain function. Here it starts from ``wrap`` of that.
    """
    attributes = vars(wrapper)
    attributes.pop(_INLINED, None)
    if _UNWRAPPED in attributes and attributes.get(_WRAPPER_ID, id(wrapped)) == id(wrapped):
        attributes[_UNWRAPPED] = wrap(attributes[_UNWRAPPED])
        attributes[_WRAPPER_ID] = id(wrapper)


def is_dynamos(attribute: str) -> bool:
    return attribute in (_UNWRAPPED, _WRAPPER_ID, _INLINED)
