"""Find the user's function inside the decorators around it."""

import functools
import gc
import inspect
from collections.abc import Collection, Mapping
from types import CodeType
from typing import Any

import torch

from .paths import is_users

_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def function_behind(code: CodeType, variables: Mapping[str, Any], traced: Collection[CodeType]) -> CodeType:
    """Return the code of the user's function that a compiled wrapper calls.

    ``code`` is the frame that Dynamo compiled, ``variables`` are its locals, and ``traced`` is every code
    object that Dynamo traced, in order. If no wrapped function is found, this may return ``code`` itself.
    """
    seen = set()
    while (wrapped := _wrapped_by(code, variables, traced)) is not None and id(wrapped) not in seen:
        seen.add(id(wrapped))
        function = _function_of(wrapped)
        code, variables = function.__code__, _closure_of(function)
        if code.co_name == "__call__" and code.co_argcount:
            variables = {**variables, code.co_varnames[0]: wrapped}
    if is_users(code.co_filename):
        return code
    return next((each for each in traced if is_users(each.co_filename)), code)


def _wrapped_by(code: CodeType, variables: Mapping[str, Any], traced: Collection[CodeType]) -> Any:
    """Return the callable that ``code`` wraps, or None if it does not look like a decorator's wrapper."""
    held = [variables.get(name) for name in code.co_freevars]
    wrappers: list[Any] = list(filter(inspect.isfunction, gc.get_referrers(code))) if held else []
    if code.co_name == "__call__" and code.co_argcount:  # the decorator is a class
        wrappers = [variables.get(code.co_varnames[0])]
        held = list(getattr(wrappers[0], "__dict__", {}).values())
    called = [each for each in held if (function := _function_of(each)) and function.__code__ in traced]
    declared = {id(getattr(each, "__dict__", {}).get("__wrapped__")) for each in wrappers}
    if code.co_flags & _TAKES_ANYTHING != _TAKES_ANYTHING or not declared.isdisjoint(map(id, called)):
        return next((each for each in called if id(each) in declared), None)
    # Prefer a callable from another file. One in the wrapper's own file is more likely a helper.
    return min(
        called, key=lambda each: _function_of(each).__code__.co_filename == code.co_filename, default=None
    )


def _function_of(value: Any) -> Any:
    """Return the Python function that calling ``value`` runs, or None if there is none."""
    if isinstance(value, functools.partial):
        value = value.func
    if isinstance(value, torch.nn.Module):
        value = value.forward
    value = value.__func__ if inspect.ismethod(value) else value
    value = value if inspect.isfunction(value) else inspect.getattr_static(type(value), "__call__", None)
    return value if inspect.isfunction(value) else None


def _closure_of(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # an empty cell
            continue
    return found
