"""Find the user's function inside the decorators around it."""

import functools
import inspect
from collections.abc import Collection, Mapping
from types import CodeType
from typing import Any

import torch

from .paths import is_users


def function_behind(code: CodeType, variables: Mapping[str, Any], traced: Collection[CodeType]) -> CodeType:
    """``code`` is what Dynamo compiled, and ``traced`` all that it went through, in order."""
    seen = set()
    while code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or not is_users(code.co_filename):
        held = (_function_of(variables.get(name)) for name in code.co_freevars)
        inner = next((each for each in held if each and each.__code__ in traced), None)
        if inner is None or inner in seen:
            break
        seen.add(inner)
        code, variables = inner.__code__, _closure_of(inner)
    if is_users(code.co_filename):
        return code
    return next((each for each in traced if is_users(each.co_filename)), code)


def _function_of(value: Any) -> Any:
    if isinstance(value, functools.partial):
        value = value.func
    if isinstance(value, torch.nn.Module):
        value = value.forward
    value = value.__func__ if inspect.ismethod(value) else value
    return value if inspect.isfunction(value) else None


def _closure_of(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # an empty cell
            continue
    return found
