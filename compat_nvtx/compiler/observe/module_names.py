"""From Dynamo's note of the module that a node ran in, to that module's name in the model."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator

from ..backends.eager_modules import without_compile_wrappers

# Such as "L['self'].blocks[0]._modules['attn']" or "getattr(L['self'].blocks, '0')".
_ROOT = re.compile(r"\b([LG])\['(\w+)'\]")
_PART = re.compile(r"'([^']*)'|(\w+)")


class ModuleNames:
    def __init__(self, model: Any) -> None:
        model = getattr(model, "__self__", model)
        named = model.named_modules() if isinstance(model, torch.nn.Module) else ()
        self._names: dict[int, str] = {id(module): name for name, module in named}

    def of(self, stack: Mapping[str, tuple[str, Any]] | None) -> str:
        """While Dynamo compiles. Its paths start at a variable, which after a graph break is any module."""
        scopes = InstructionTranslator.current_tx().output
        if not stack:
            return self._names.get(id(scopes.local_scope.get("self")), "")
        path = str(list(stack.values())[-1][0])
        start = ""
        if root := _ROOT.search(path):
            value = (scopes.local_scope if root[1] == "L" else scopes.global_scope).get(root[2])
            start = self._names.get(id(value), type(value).__name__ if root[2] == "self" else root[2])
            path = path[root.end() :]
        parts = (quoted or plain for quoted, plain in _PART.findall(path) if plain != "_modules")
        return ".".join(without_compile_wrappers(".".join((start, *parts))))
