"""Generate the bytecode with which a compiled frame calls our runtime functions."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch


class Local(NamedTuple):
    """An expression that loads a local variable of the compiled frame."""

    name: str


class Loaded(NamedTuple):
    """An expression that loads a Dynamo source or variable."""

    origin: Any


class Attribute(NamedTuple):
    owner: Local
    name: str


class Invoke(NamedTuple):
    """An expression that calls ``function``. Each argument is a constant or another expression."""

    function: Callable[..., object]
    """The function is imported by name, so it must be defined at module level."""
    arguments: Sequence[object] = ()
    reads: tuple[Any, Any] | None = None
    """The Dynamo source that the call reads, if any, and the kinds of value that it accepts."""


def emit(codegen: Any, expression: object) -> None:
    """Generate bytecode that pushes the value of an expression or a constant onto the stack."""
    instructions = torch._dynamo.bytecode_transformation
    if isinstance(expression, Invoke):
        codegen.load_import_from(expression.function.__module__, expression.function.__name__)
        for argument in expression.arguments:
            emit(codegen, argument)
        codegen.extend_output(instructions.create_call_function(len(expression.arguments), True))
    elif isinstance(expression, Attribute):
        emit(codegen, expression.owner)
        codegen.append_output(codegen.create_load_attr(expression.name))
    elif isinstance(expression, Local):
        codegen.append_output(codegen.create_load(expression.name))
    elif isinstance(expression, Loaded):
        codegen(expression.origin)
    else:
        codegen.append_output(codegen.create_load_const(expression))


def parent_and_name(source: Any) -> tuple[Any, str] | None:
    """Split a source of the form ``PARENT._modules['NAME']`` into parent and name, or return None."""
    match = re.fullmatch(r"(.*)\._modules\['([^'\\]*)'\]", _written(source))
    while match and (source := getattr(source, "base", None)) is not None:
        if _written(source) == match[1]:
            return source, match[2]
    return None


def _written(source: Any) -> str:
    return str(source.name() if callable(source.name) else source.name)


def statement(output: Any, expression: object, result: Local | None = None) -> list[Any]:
    """Return instructions that evaluate ``expression`` and store it in ``result``, or discard it."""
    codegen = torch._dynamo.codegen.PyCodegen(output.root_tx)
    emit(codegen, expression)
    codegen.append_output(
        codegen.create_store(result.name)
        if result
        else torch._dynamo.bytecode_transformation.create_instruction("POP_TOP")
    )
    return list(codegen.get_instructions())
