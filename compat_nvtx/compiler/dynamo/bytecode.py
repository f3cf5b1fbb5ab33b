"""Calls to our own run-time functions, as bytecode for the frame that Dynamo writes."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch


class Local(NamedTuple):
    name: str


class Loaded(NamedTuple):
    """A Dynamo source or variable."""

    origin: Any


class Attribute(NamedTuple):
    owner: Local
    name: str


class Invoke(NamedTuple):
    function: Callable[..., object]
    """It is loaded by its name, so it must be at the top of its module."""
    arguments: Sequence[object] = ()
    reads: tuple[Any, Any] | None = None
    """The source that it reads, if it does, and which values it accepts there."""


def emit(codegen: Any, expression: object) -> None:
    """Leave the value of an expression of the classes above, or of a constant, on the stack."""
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
    """For the source of a submodule, which Dynamo writes as ``PARENT._modules['NAME']``."""
    match = re.fullmatch(r"(.*)\._modules\['([^'\\]*)'\]", _written(source))
    while match and (source := getattr(source, "base", None)) is not None:
        if _written(source) == match[1]:
            return source, match[2]
    return None


def _written(source: Any) -> str:
    return str(source.name() if callable(source.name) else source.name)


def statement(output: Any, expression: object, result: Local | None = None) -> list[Any]:
    codegen = torch._dynamo.codegen.PyCodegen(output.root_tx)
    emit(codegen, expression)
    codegen.append_output(
        codegen.create_store(result.name)
        if result
        else torch._dynamo.bytecode_transformation.create_instruction("POP_TOP")
    )
    return list(codegen.get_instructions())
