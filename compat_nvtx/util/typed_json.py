"""Build typed dataclasses from parsed JSON, with errors that name the invalid field."""

import dataclasses
import functools
import math
import types
import typing
from typing import Any, TypeVar

from .errors import InputError

T = TypeVar("T")


def from_json(kind: type[T], content: object, where: str) -> T:
    """Convert ``content`` to ``kind``, or raise an ``InputError`` whose message starts with ``where``."""
    built: T = _convert(kind, content, where)
    return built


def _convert(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = _parts_of(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if value is None else _convert(arguments[0], value, where)
    if origin is typing.Literal and value in arguments:
        return value
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_convert(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _build(kind, value, where)
    if kind is float and type(value) in (int, float) and abs(value) < 1e300 and math.isfinite(value):
        return float(value)
    if kind is not float and type(value) is kind and (kind is not int or abs(value) < 1e100):
        return value
    raise InputError(f"{where} should be {_described(kind)}, not {value!r:.60}")


def _described(kind: Any) -> str:
    if dataclasses.is_dataclass(kind):
        return "an object"
    if typing.get_origin(kind) is tuple:
        return "a list"
    if typing.get_origin(kind) is typing.Literal:
        return f"one of {', '.join(map(repr, typing.get_args(kind)))}"
    return str(kind.__name__)


@functools.cache
def _parts_of(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return typing.get_origin(kind), typing.get_args(kind)


@functools.cache
def _hints_of(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _build(kind: Any, content: dict[str, Any], where: str) -> Any:
    hints = _hints_of(kind)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    if unknown := sorted(set(content) - set(fields)):
        raise InputError(f"{where} has an unknown field {unknown[0]!r}")
    for name, field in fields.items():
        if name not in content and field.default is dataclasses.MISSING:
            raise InputError(f"{where} lacks the field {name!r}")
    return kind(**{name: _convert(hints[name], value, f"{where}: {name}") for name, value in content.items()})
