"""Make Dynamo treat a decorated function like the function that it wraps."""

import inspect
import sys
from types import CodeType, FunctionType, MethodType
from typing import Any

from ...internals.patches import Instead, around
from ...util.weak import WeakTable

WRAPPER_FILE = "<compat_nvtx wrapper>"
STAGE = "decorated functions"
LOSS = "a decorated function of torch's own may compile to other graphs than the bare one"
_RULES = "torch._dynamo.trace_rules"

_only_keys = WeakTable[CodeType, str | None]()


def note_decoration(wrapper: CodeType, key: str) -> None:
    """Record the label key used with a wrapper's code, for ``has_one_label``."""
    if _only_keys.setdefault(wrapper, key) != key:
        _only_keys[wrapper] = None


def has_one_label(wrapper: CodeType) -> bool:
    """Return whether a wrapper has just one label. Decorations of one function share compiled code."""
    return _only_keys.get(wrapper) is not None


@around(
    f"{_RULES}:check",
    purpose="have torch.compile start a decorated function where it would start the bare one",
    cause="torch.compile decides by the file of the outermost function",
    stage=STAGE,
    loss=LOSS,
)
def judge_the_wrapped(obj: Any, is_inlined_call: bool = False, *_: object, **__: object) -> Instead | None:
    """Apply Dynamo's skip rules to the wrapped function instead of our wrapper.

    Dynamo does not start a frame in torch's own files, so ``torch.compile`` adds one around such a function.
    """
    function = obj.__func__ if type(obj) is MethodType else obj
    if is_inlined_call or not (
        isinstance(function, FunctionType) and function.__code__.co_filename == WRAPPER_FILE
    ):
        return None
    wrapped = function.__wrapped__  # type: ignore[attr-defined]
    has_no_frame = not (inspect.isfunction(wrapped) or inspect.ismethod(wrapped))
    rules = sys.modules[_RULES]
    return Instead(
        has_no_frame or rules.lookup(wrapped) is rules.TorchInGraphFunctionVariable or rules.check(wrapped)
    )


PATCHES = (judge_the_wrapped,)
