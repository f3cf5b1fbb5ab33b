"""Support range names that contain symbolic sizes, which the frame reads from its inputs without a guard."""

from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.variables.lists import SizeVariable
from torch._dynamo.variables.misc import StringFormatVariable

from ...labels import PLAIN_TYPES
from . import reading
from .arguments import Argument, inspect_argument, is_unread, read_source
from .bytecode import Invoke

_OPERATORS = {"Add": "add", "Mul": "mul", "FloorDiv": "floordiv"}
_SEQUENCES = ((SizeVariable, "Size"), (variables.ListVariable, "list"), (variables.TupleVariable, "tuple"))
_BLANK = Argument(reading.BLANK, Invoke(reading.blank))


def rebuild(tx: Any, variable: Any) -> Argument | None:
    """Return an ``Argument`` that rebuilds a size, f-string or container made in compiled code, or None.

    Its trace-time value has a placeholder for each symbolic size.
    """
    if is_unread(variable):
        pending = variable._cache.value  # from torch 2.6, Dynamo puts off formatting a size
        if not hasattr(pending, "sym_node_var"):
            return None
        return _built(
            "format", [Argument(pending.fmt_var.value), Argument(()), _part(tx, pending.sym_node_var)]
        )
    variable = variable.realize()
    if isinstance(variable, variables.SymNodeVariable):
        found = (
            _size(tx.output, variable.sym_num.node.expr)
            if isinstance(variable.sym_num, torch.SymInt)
            else None
        )
        return None if found is None else Argument(reading.BLANK, Invoke(reading.or_blank, [found]))
    if isinstance(variable, StringFormatVariable):
        parts = (_part(tx, each) for each in (*variable.sym_args, *variable.sym_kwargs.values()))
        return _built(
            "format", [Argument(variable.format_string), Argument(tuple(variable.sym_kwargs)), *parts]
        )
    # Reading the items of a container from outside the frame would add guards.
    if variable.source is not None:
        return None
    if type(variable) is variables.ConstDictVariable:
        return _built(
            "dict", [_part(tx, each) for key, value in variable.items.items() for each in (key.vt, value)]
        )
    kind = next((name for each, name in _SEQUENCES if type(variable) is each), None)
    return None if kind is None else _built(kind, [_part(tx, each) for each in variable.items])


def _part(tx: Any, variable: Any) -> Argument:
    found = inspect_argument(tx, variable)
    if found is None:
        return rebuild(tx, variable) or _BLANK
    if found.reading:
        return Argument(reading.BLANK, Invoke(reading.or_blank, [found.reading]))
    items = found.value if type(found.value) is tuple else [found.value]
    if PLAIN_TYPES.issuperset(map(type, items)):
        return found
    # Bytecode holds only plain constants, so a dtype or an enum goes in as its texts.
    return _built("text", [Argument(str(found.value)), Argument(repr(found.value))])


def _built(kind: str, parts: list[Argument]) -> Argument:
    value = reading.build(kind, *(each.value for each in parts))
    if type(value) is str and all(each.reading is None or each is _BLANK for each in parts):
        return Argument(value)
    return Argument(value, Invoke(reading.build, [kind, *(each.reading or each.value for each in parts)]))


def _size(output: Any, expression: Any) -> object | None:
    """Return a constant or expression that computes a symbolic size from the inputs, or None."""
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        sources = output.shape_env.var_to_sources.get(expression, ())
        return next(
            (found.reading for each in sources if (found := read_source(output, each, "immutable"))), None
        )
    operands = [_size(output, each) for each in expression.args]
    if (operator := _OPERATORS.get(type(expression).__name__)) is None or None in operands:
        return None
    result = operands[0]
    for operand in operands[1:]:
        result = Invoke(reading.compute, [operator, result, operand])
    return result
