"""Detect direct calls such as ``model.forward(x)``, where hooks see only the calls of the layers."""

import inspect
import sys
from types import CodeType, FrameType
from typing import NamedTuple

import torch

from ....internals.modules import is_a_built_module
from ....internals.places import is_framework_file, locals_of, may_take_its_locals

_SEEN = ".compat_nvtx"
"""This key marks a frame as seen. It cannot clash with a variable name."""
_TORCHS_CALLS = ("_call_impl", "_wrapped_call_impl", "in_its_range")
"""Reading a frame's variables is slow, and these only lead to ``forward``."""


class MethodCall(NamedTuple):
    code: CodeType
    is_new: bool


def method_around(layer: torch.nn.Module) -> MethodCall | None:
    """Return the running method of the nearest calling module, or None if that module is ``layer`` itself."""
    owner, found = None, None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = None if frame.f_code.co_name in _TORCHS_CALLS else _module_of(frame)
        if module is layer and not is_framework_file(frame.f_code.co_filename):
            return None
        if module is not None and module is not layer and (owner is None or module is owner):
            owner, found = module, frame
            if frame.f_code.co_name == "forward":
                break
        frame = frame.f_back
    if found is None:
        return None
    # Mark the frame: holding it would keep its tensors alive, and its id can be reused.
    is_new = _SEEN not in found.f_locals
    found.f_locals[_SEEN] = True
    locals_of(found)  # this clears the frame's snapshot of its locals
    return MethodCall(found.f_code, is_new)


def _module_of(frame: FrameType) -> torch.nn.Module | None:
    code = frame.f_code
    if (
        code.co_varnames[:1] != ("self",)
        or not code.co_flags & inspect.CO_OPTIMIZED
        or may_take_its_locals(code)
    ):
        return None
    owner = locals_of(frame).get("self")
    return owner if is_a_built_module(owner) else None
