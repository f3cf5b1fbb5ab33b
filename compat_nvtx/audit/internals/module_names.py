"""From Dynamo's note of the module that a node ran in, to that module's name in the model."""

import re
import traceback
from collections.abc import Mapping
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator

from ...compiler.backends.eager_modules import without_compile_wrappers

# Such as "L['self'].blocks[0]._modules['attn']" or "getattr(L['self'].blocks, '0')".
_ROOT = re.compile(r"\b([LG])\['(\w+)'\]")
_PART = re.compile(r"'([^']*)'|([^.,()\[\]']+)")


class ModuleNames:
    def __init__(self, model: Any) -> None:
        model = getattr(model, "__self__", model)
        named = model.named_modules() if isinstance(model, torch.nn.Module) else ()
        self._names: dict[int, str] = {id(module): name for name, module in named}

    def of(self, stack: Mapping[str, tuple[str, Any]] | None) -> str:
        """While Dynamo compiles. Its paths start at a variable, which after a graph break is any module."""
        name = self._along(str(list(stack.values())[-1][0])) if stack else self._being_called()
        return ".".join(without_compile_wrappers(name))

    def _along(self, path: str) -> str:
        start, value = "", None
        if root := _ROOT.search(path):
            scopes = InstructionTranslator.current_tx().output
            value = (scopes.local_scope if root[1] == "L" else scopes.global_scope).get(root[2])
            start, path = type(value).__name__ if root[2] == "self" else root[2], path[root.end() :]
        parts = [quoted or plain for quoted, plain in _PART.findall(path) if plain not in ("_modules", " ")]
        while id(value) not in self._names and parts and (inner := _item(value, parts[0])) is not None:
            value, start = inner, f"{start}.{parts.pop(0)}"
        return ".".join((self._names.get(id(value), start), *parts))

    def _being_called(self) -> str:
        frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "_call_impl")
        called = (self._names.get(id(frame.f_locals.get("self"))) for frame in frames)
        return next((name for name in called if name is not None), "")


def _item(holder: Any, key: str) -> Any:
    """A decorator's wrapper has the module among its arguments."""
    if isinstance(holder, tuple | list):
        return holder[int(key)] if key.isdigit() and int(key) < len(holder) else None
    return holder.get(key) if isinstance(holder, dict) else None
