"""Turn the traced arguments of a range into a ``Binding``."""

from typing import Any

from ...labels import PLAIN_TYPES, Label, make_label
from . import reading
from .arguments import Argument, inspect_argument, peek
from .bytecode import Invoke
from .frame_code import Binding
from .reading import UNKNOWN
from .symbolic import rebuild
from .trace import Trace

_UNKNOWN = Argument(UNKNOWN)


def bind(tx: Any, msg: Any, args: list[Any], keywords: dict[str, Any]) -> Binding:
    """Return the binding for a range's arguments. Those that can change are read on each call."""
    name = _argument(tx, msg)
    if name == Argument(None) and "message" in keywords:
        name = _argument(tx, keywords.pop("message"))
    keys = tuple(keywords)
    arguments = [name, *(_argument(tx, each) for each in (*args, *keywords.values()))]
    code = Trace.of(tx.output).code
    if not any(each.reading for each in arguments):
        return Binding(_label(keys, arguments))
    # Bytecode holds only plain constants, so store an enum or dtype as text if that gives the same label.
    stored = [each if _is_storable(each) else Argument(str(each.value)) for each in arguments]
    if _label(keys, stored) != _label(keys, arguments):
        stored = [each if _is_storable(each) else _UNKNOWN for each in arguments]
    loaded = (
        Invoke(reading.unknown) if each.value is UNKNOWN else each.reading or each.value for each in stored
    )
    lookup = Invoke(reading.emitter_for_values, [keys, *loaded])
    return code.bind(_label(keys, arguments), lookup, None if name.reading else _label((), [name]))


def bind_key(tx: Any, variable: Any, never_changes: bool) -> Binding:
    """Return the binding for a decorated function, whose label is serialized in ``variable``."""
    key = inspect_argument(tx, variable)
    if key is None and never_changes:
        key = Argument(peek(variable))
    if key is None:
        raise RuntimeError("the name of a decorated function cannot be read")
    label = Label.from_key(key.value)
    lookup = key.reading and Invoke(reading.emitter_for_read_key, [key.reading, key.value])
    return Trace.of(tx.output).code.bind(label, lookup, label if never_changes else None)


def _label(keywords: tuple[str, ...], arguments: list[Argument]) -> Label:
    return make_label(*reading.known_part(keywords, *(each.value for each in arguments)))


def _is_storable(argument: Argument) -> bool:
    value = argument.value
    items = value if type(value) is tuple else [value]
    return bool(argument.reading) or value is UNKNOWN or PLAIN_TYPES.issuperset(map(type, items))


def _argument(tx: Any, variable: Any) -> Argument:
    return inspect_argument(tx, variable) or rebuild(tx, variable) or _UNKNOWN
