"""Translate the ``nn_module_stack`` that Dynamo puts on a node into a name from ``named_modules()``."""

import re
import traceback
from collections.abc import Mapping
from typing import Any

import torch
from torch._dynamo.symbolic_convert import tls

from ...compiler.backends.eager_modules import without_compile_wrappers

# Dynamo's paths look like "L['self'].blocks[0]._modules['attn']" or "getattr(L['self'].blocks, '0')".
_ROOT = re.compile(r"\b([LG])\['(\w+)'\]")
_PART = re.compile(r"'([^']*)'|([^.,()\[\]']+)")


class ModuleNames:
    """Finds the qualified name of the submodule that an FX node came from, for the table of engines."""

    def __init__(self, model: Any) -> None:
        model = getattr(model, "__self__", model)
        named = model.named_modules() if isinstance(model, torch.nn.Module) else ()
        self._names: dict[int, str] = {id(module): name for name, module in named}

    def of(self, stack: Mapping[str, tuple[str, Any]] | None) -> str:
        """Return the name of the innermost module in ``stack``.

        Dynamo's paths start at a variable of the frame, which after a graph break may be any submodule.
        """
        name = (
            self._name_from_path(str(list(stack.values())[-1][0])) if stack else self._name_from_call_stack()
        )
        return ".".join(without_compile_wrappers(name))

    def _name_from_path(self, path: str) -> str:
        """Resolve one of Dynamo's paths against the variables of the frame that is being compiled."""
        start, value = "", None
        if root := _ROOT.search(path):
            path = path[root.end() :]
            # An old export keeps such a path after Dynamo has finished. It then starts at the model.
            if (tx := getattr(tls, "current_tx", None)) is not None:
                value = (tx.output.local_scope if root[1] == "L" else tx.output.global_scope).get(root[2])
                start = type(value).__name__ if root[2] == "self" else root[2]
        parts = [quoted or plain for quoted, plain in _PART.findall(path) if plain not in ("_modules", " ")]
        while id(value) not in self._names and parts and (inner := _item(value, parts[0])) is not None:
            value, start = inner, f"{start}.{parts.pop(0)}"
        return ".".join((self._names.get(id(value), start), *parts))

    def _name_from_call_stack(self) -> str:
        """Return the name of the innermost module of the model that is on the Python call stack."""
        frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "_call_impl")
        called = (self._names.get(id(frame.f_locals.get("self"))) for frame in frames)
        return next((name for name in called if name is not None), "")


def _item(holder: Any, key: str) -> Any:
    """Index a tuple, list or dict, or return None. A decorator's wrapper holds the module in ``*args``."""
    if isinstance(holder, tuple | list):
        return holder[int(key)] if key.isdigit() and int(key) < len(holder) else None
    return holder.get(key) if isinstance(holder, dict) else None
