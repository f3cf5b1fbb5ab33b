"""Calls to our own run-time functions, as bytecode for the frame that Dynamo writes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch._dynamo.bytecode_transformation import create_call_function, create_instruction
from torch._dynamo.codegen import PyCodegen


class Local(NamedTuple):
    name: str


class Loaded(NamedTuple):
    """A Dynamo source or variable."""

    origin: Any


class Call(NamedTuple):
    function: str
    """The dotted name. A string, because the functions live in layers above this one."""
    arguments: Sequence[object] = ()


def emit(codegen: Any, expression: object) -> None:
    """Leave the value of a ``Call``, a ``Local``, a ``Loaded`` or a constant on the stack."""
    if isinstance(expression, Call):
        module, _, name = expression.function.rpartition(".")
        codegen.load_import_from(module, name)
        for argument in expression.arguments:
            emit(codegen, argument)
        codegen.extend_output(create_call_function(len(expression.arguments), True))
    elif isinstance(expression, Local):
        codegen.append_output(codegen.create_load(expression.name))
    elif isinstance(expression, Loaded):
        codegen(expression.origin)
    else:
        codegen.append_output(codegen.create_load_const(expression))


def statement(output: Any, expression: object, result: Local | None = None) -> list[Any]:
    codegen = PyCodegen(output.root_tx)
    emit(codegen, expression)
    codegen.append_output(codegen.create_store(result.name) if result else create_instruction("POP_TOP"))
    return list(codegen.get_instructions())
