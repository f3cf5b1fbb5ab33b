"""Look at a range's arguments while Dynamo traces, without making it guard on them.

A guard on a name would recompile the model whenever the name changes. So an argument that comes
from outside the traced code is left unread, and is loaded afresh before each run of the graph.
"""

import enum
from typing import Any, NamedTuple

import torch
from torch._dynamo import variables
from torch._dynamo.variables.lazy import LazyVariableTracker
from torch._dynamo.variables.misc import StringFormatVariable

from ...labels import PLAIN_TYPES
from .decoratable import is_decoratable

_FUNCTIONS = (variables.UserFunctionVariable, variables.NestedUserFunctionVariable)


class Argument(NamedTuple):
    value: Any
    """The value in this trace."""
    origin: Any = None
    """What bytecode can load the value from, if it may differ in a later call."""


def _is_unread(variable: Any) -> bool:
    # `isinstance` would read it.
    return issubclass(type(variable), LazyVariableTracker) and not variable.is_realized()


def _is_immutable(value: object) -> bool:
    if type(value) in (tuple, torch.Size):
        return all(map(_is_immutable, value))  # type: ignore[call-overload]
    return type(value) in PLAIN_TYPES or issubclass(type(value), enum.Enum | torch.dtype | torch.device)


def is_decorated(variable: Any) -> bool:
    """Whether ``NVTXRangeDecorator(variable)`` is the decorator without parentheses."""
    if _is_unread(variable):
        return is_decoratable(variable._cache.value)
    return isinstance(variable, _FUNCTIONS)


def inspect_argument(variable: Any) -> Argument | None:
    """None for a value that only exists while the graph runs, or that the traced code may have changed."""
    if _is_unread(variable):
        value = variable._cache.value
        # Newer releases also defer arithmetic on unread values; such a variable can load itself.
        origin = variable.source or (variable if hasattr(variable._cache, "op") else None)
        return Argument(value, origin) if origin is not None and _is_immutable(value) else None
    variable = variable.realize()
    if isinstance(variable, variables.SymNodeVariable):
        return None if variable.source is None else Argument(_Symbolic(), variable.source)
    if isinstance(variable, variables.TupleVariable):
        items = [inspect_argument(item) for item in variable.items]
        if any(item is None or item.origin is not None for item in items):
            return None
    elif not isinstance(variable, variables.ConstantVariable):
        value = getattr(variable, "__dict__", {}).get("value")
        return Argument(value) if value is not None and _is_immutable(value) else None
    return Argument(variable.as_python_constant())


def inspect_name(variable: Any) -> Argument:
    if _is_unread(variable) and variable.source is not None:
        value = variable._cache.value
        if not isinstance(value, torch.Tensor):
            return Argument(value, variable.source)
    elif not _is_unread(variable):
        variable = variable.realize()
        if isinstance(variable, StringFormatVariable):  # an f-string over a symbolic value
            return Argument(_fill_known(variable))
        if isinstance(variable, variables.UserDefinedClassVariable):
            return Argument(variable.value)
        if variable.source is not None and not isinstance(
            variable, variables.TensorVariable | variables.ConstantVariable
        ):
            return Argument("{}", variable.source)
    return inspect_argument(variable) or Argument("{}")


class _Symbolic:
    """Makes formatting fail, so that the template is shown."""

    def __repr__(self) -> str:
        raise ValueError("not known while tracing")


def _fill_known(variable: Any) -> str:
    def part(item: Any) -> object:
        if not _is_unread(item) and isinstance(item, StringFormatVariable):
            return _fill_known(item)
        argument = inspect_argument(item)
        return argument.value if argument and argument.origin is None else "{}"

    template: str = variable.format_string
    try:
        keywords = {key: part(item) for key, item in variable.sym_kwargs.items()}
        return template.format(*map(part, variable.sym_args), **keywords)
    except Exception:
        return template
