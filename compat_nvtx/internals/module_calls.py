"""Ranges around module calls, with no hook on the modules.

Hooks would be pickled, would turn off ``nn.TransformerEncoderLayer``'s fast path, and would be
traced. Instead, ``Module._call_impl`` looks each module up in a table, and so does Dynamo.
"""

import functools
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .frames import call_unseen, never_compiled

ranges_by_id: dict[int, Any] = {}
annotated_types: "Counter[type]" = Counter()
compiled_bare: "weakref.WeakKeyDictionary[type, list[weakref.ref[CodeType]]]" = weakref.WeakKeyDictionary()
"""For each type of module, the frames that Dynamo compiled it into while none was annotated."""


on_unannotated_call: Callable[[Any], object] | None = None


@never_compiled
def range_of(module: object) -> Any:
    if on_unannotated_call and id(module) not in ranges_by_id:
        call_unseen(on_unannotated_call, module)
    return ranges_by_id.get(id(module))


@functools.cache
def intercept_calls() -> None:
    original: Any = torch.nn.Module._call_impl

    @never_compiled
    def _call_impl(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or (opened := range_of(self)) is None:
            return original(self, *args, **kwargs)
        with opened:
            return original(self, *args, **kwargs)

    torch.nn.Module._call_impl = _call_impl  # type: ignore[method-assign]
    # Dynamo goes straight to `forward` only while this is the function that it saw at its import.
    for name in ("torch._dynamo.utils", "torch._dynamo.variables.nn_module"):
        if getattr(sys.modules.get(name), "unpatched_nn_module_call_impl", None) is original:
            sys.modules[name].unpatched_nn_module_call_impl = _call_impl  # type: ignore[attr-defined]


def forget_bare_compilations(kind: type) -> None:
    """Have Dynamo compile again what it compiled before modules of this type were annotated."""
    for reference in compiled_bare.pop(kind, ()):
        if code := reference():
            torch._C._dynamo.eval_frame.reset_code(code)


def is_compile_wrapper(module: torch.nn.Module) -> bool:
    return "_orig_mod" in module._modules


def without_compile_wrappers(path: str) -> list[str]:
    return [part for part in path.split(".") if part not in ("", "_orig_mod")]
