"""Look at a range's arguments while Dynamo traces, without making it guard on them.

A guard on a name would recompile the model whenever the name changes. So an argument that comes
from outside the traced code is left unread, and is read afresh before each run of the graph.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch._dynamo import variables
from torch._dynamo.guards import install_guard
from torch._dynamo.source import LocalSource
from torch._dynamo.variables.ctx_manager import NullContextVariable
from torch._dynamo.variables.lazy import LazyVariableTracker

from ...labels import PLAIN_TYPES
from . import reading
from .bytecode import Invoke, Loaded
from .decoratable import is_decoratable, name_of, stored_as
from .reading import UNKNOWN, Accepted

_CALLABLES = (
    variables.NestedUserFunctionVariable,
    variables.UserFunctionVariable,
    variables.FunctoolsPartialVariable,
    NullContextVariable,  # a range
)


class Argument(NamedTuple):
    """An argument of a range: its value while tracing, and how to read it again on later calls."""

    value: Any
    """The value in this trace."""
    reading: Invoke | None = None
    """The expression that reads the value on each call, or None if the value is constant."""


def is_unread(variable: Any) -> bool:
    """Return whether ``variable`` is a lazy variable that Dynamo has not realized, and so not guarded on."""
    # `isinstance` would realize the lazy variable.
    return issubclass(type(variable), LazyVariableTracker) and not variable.is_realized()


def peek(variable: Any) -> Any:
    """Return the Python object behind a variable, or ``UNKNOWN``, without adding a guard."""
    if is_unread(variable):
        return variable._cache.value
    attributes = vars(variable.realize())
    return next((attributes[name] for name in ("fn", "value") if name in attributes), UNKNOWN)


def is_decorated(tx: Any, variable: Any) -> bool:
    """Return whether ``NVTXRangeDecorator(variable)`` is a decoration. ``tx`` is tracing the hand-off."""
    if not is_unread(variable) and isinstance(variable.realize(), _CALLABLES):
        return True
    value = peek(variable)
    if isinstance(value, type):
        caller = tx.parent.parent
        return stored_as(caller.instructions[caller.instruction_pointer :]) == name_of(value)
    return is_decoratable(value)


def inspect_argument(tx: Any, variable: Any) -> Argument | None:
    """Return the ``Argument`` for a variable, without guarding on its value.

    Return None if the value exists only while the graph runs, or if the traced code may have changed it.
    """
    if is_unread(variable):
        if variable.source is None and hasattr(variable._cache, "op"):  # torch 2.16 puts off arithmetic
            return _computed(tx, variable._cache)
        return reading_of(tx, variable)
    variable = variable.realize()
    if isinstance(variable, variables.SymNodeVariable):
        return reading_of(tx, variable)
    if isinstance(variable, variables.TupleVariable):
        items = [inspect_argument(tx, item) for item in variable.items]
        if all(item is not None and item.reading is None for item in items):
            return Argument(variable.as_python_constant())
    elif isinstance(variable, variables.ConstantVariable):
        if reading.is_accepted(variable.value, "immutable"):
            return Argument(variable.value)
    elif (value := peek(variable)) is not UNKNOWN and reading.is_accepted(value, "immutable"):
        return reading_of(tx, variable) or Argument(value)
    return reading_of(tx, variable)


def _computed(tx: Any, cache: Any) -> Argument | None:
    """Return the ``Argument`` for arithmetic that Dynamo deferred, or None if an operand is unknown."""
    operands = [inspect_argument(tx, operand) for operand in cache.args]
    known = [each for each in operands if each and (each.reading or type(each.value) in PLAIN_TYPES)]
    if len(known) < len(operands):
        return None
    return Argument(
        cache.value,
        Invoke(reading.compute, [cache.op.__name__, *(each.reading or each.value for each in known)]),
    )


def reading_of(tx: Any, variable: Any, *, any_value: bool = False) -> Argument | None:
    """Return an ``Argument`` that reads the variable from its source, or None if that is unsafe.

    A source gives the value at the start of the frame, so mutable values are refused once the frame has
    mutated anything, unless ``any_value`` is set.
    """
    output, source = tx.output, variable.source
    if source is None:
        return None
    effects = output.side_effects
    changed = [each for each in effects.id_to_variable.values() if effects.is_modified(each)]
    found = read_source(output, source, "any" if any_value else "immutable" if changed else "plain data")
    if found is None:
        return None
    # Through some wrappers, Dynamo's source leads to another object than the one that it traces.
    if (
        is_unread(variable)
        and found.value is not peek(variable)
        and (any_value or found.value != peek(variable))
    ):
        return None
    holder = read_source(output, source.base, "any") if hasattr(source, "base") else None
    if holder is None:
        return found
    if hasattr(source, "index") and isinstance(holder.value, dict):
        install_guard(source.make_guard(_is_present))
    # On a later call, the object that holds the name may alias one that the frame has already mutated.
    others = (read_source(output, each.source, "any") for each in changed if each.source is not None)
    alike = [
        each
        for each in others
        if each and type(each.value) is type(holder.value) and each.value is not holder.value
    ]
    if not alike:
        return found
    return Argument(
        found.value,
        Invoke(reading.unless_among, [found.reading, *(each.reading for each in (holder, *alike))]),
    )


def read_source(output: Any, source: Any, accepted: Accepted) -> Argument | None:
    """Return an ``Argument`` that reads ``source``, or None if a trial read fails or is not accepted."""
    root = source
    while hasattr(root, "base"):
        root = root.base
    local = root.local_name if isinstance(root, LocalSource) else None
    local_scope = {local: output.local_scope[local]} if local in output.local_scope else {}
    value = reading.evaluate(_expression(source), output.global_scope, local_scope)
    if value is UNKNOWN or not reading.is_accepted(value, accepted):
        return None
    if source is root and local is not None:
        return Argument(value, Invoke(reading.checked, [Loaded(source), accepted], (source, accepted)))
    arguments = [_expression(source), accepted, local, local and Loaded(root)]
    return Argument(value, Invoke(reading.read, arguments, (source, accepted)))


def with_other_sources(output: Any, expression: object, move: Callable[[Any], Any]) -> object:
    """Return a copy of ``expression`` that reads ``move(source)`` in place of each ``source``."""
    if isinstance(expression, Loaded):
        return Loaded(move(expression.origin))
    if not isinstance(expression, Invoke):
        return expression
    if expression.reads is None:
        return Invoke(
            expression.function, [with_other_sources(output, each, move) for each in expression.arguments]
        )
    found = read_source(output, move(expression.reads[0]), expression.reads[1])
    return found.reading if found else Invoke(reading.unknown)


def _expression(source: Any) -> str:
    return str(source.name() if callable(source.name) else source.name)


def _is_present(builder: Any, guard: Any) -> None:
    """Guard that a dict key exists, without guarding on its value.

    Without the key, ``options.get("name", "x")`` takes another path, and Dynamo guards only on the value.
    """
    builder.get_guard_manager(guard)
