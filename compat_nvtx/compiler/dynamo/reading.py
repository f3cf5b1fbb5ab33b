"""Read a range's arguments before the graph runs. Dynamo's bytecode calls these, and none of them raises."""

import builtins
import enum
import functools
import operator
import pathlib
import sys
from types import CodeType
from typing import Any, Literal

import torch

from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...labels import IS_TEXT, PLAIN_TYPES, STYLE_KEYWORDS
from ...listeners.nvtx.emitters import emitter_for_arguments, emitter_for_key, emitter_for_name
from ...listeners.open_ranges.emitter import Emitter
from ...util.signals import reraise_from_handler

UNKNOWN: Any = object()
NO_TEMPLATE = "{}"


class _Text(str):
    """A string that replaces a value in a range name, and ignores any format specification."""

    written: str

    def __repr__(self) -> str:
        return self.written

    def __format__(self, specification: str) -> str:
        return str.__str__(self)


def _text(shown: str, written: str) -> _Text:
    made = _Text(shown)
    made.written = written
    return made


BLANK = _text(NO_TEMPLATE, NO_TEMPLATE)
_IMMUTABLE = (str, type, range, enum.Enum, pathlib.PurePath, torch.dtype, torch.device)
_MAX_DEPTH = 8

Accepted = Literal["immutable", "plain data", "any"]
"""The kinds of value that can be read before the graph and still be correct where the range uses them."""


def is_accepted(value: Any, accepted: Accepted, depth: int = _MAX_DEPTH) -> bool:
    kind = type(value)
    if accepted == "any" or kind in PLAIN_TYPES or issubclass(kind, _IMMUTABLE):
        return True
    if kind in (tuple, torch.Size, frozenset) or (accepted == "plain data" and kind in (list, set, dict)):
        items = value.items() if kind is dict else value
        return depth > 0 and all(is_accepted(item, accepted, depth - 1) for item in items)
    return False


@functools.lru_cache(4096)
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<compat_nvtx name>", "eval")


def evaluate(expression: str, global_scope: dict[str, Any], local_scope: dict[Any, Any]) -> Any:
    """Evaluate a guard-style expression such as ``L['self'].name``. Return ``UNKNOWN`` if it fails."""
    try:
        return eval(_compiled(expression), {"G": global_scope, "L": local_scope})
    except Exception as error:
        reraise_from_handler(error)
        return UNKNOWN


@never_compiled
def read(expression: str, accepted: Accepted, local_name: str | None, local: object) -> Any:
    """Evaluate ``expression`` for the calling frame. Return ``UNKNOWN`` if the value is not accepted."""
    value = call_without_dynamo(evaluate, expression, sys._getframe(1).f_globals, {local_name: local})
    return (
        value if type(value) in PLAIN_TYPES or call_without_dynamo(is_accepted, value, accepted) else UNKNOWN
    )


@never_compiled
def checked(value: object, accepted: Accepted) -> Any:
    """Return ``value`` if it is of an accepted kind, or else ``UNKNOWN``."""
    return (
        value if type(value) in PLAIN_TYPES or call_without_dynamo(is_accepted, value, accepted) else UNKNOWN
    )


@never_compiled
def unless_among(value: object, holder: object, *changed: object) -> Any:
    """Return ``value``, or ``UNKNOWN`` if its ``holder`` is one of the objects that the frame mutates."""
    return UNKNOWN if id(holder) in map(id, changed) else value


@never_compiled
def compute(name: str, *operands: object) -> Any:
    """Apply an operator or builtin by name. Return ``UNKNOWN`` if an operand is unknown or the call fails."""
    try:
        known = UNKNOWN not in operands
        return (
            call_without_dynamo(getattr(operator, name, None) or getattr(builtins, name), *operands)
            if known
            else UNKNOWN
        )
    except Exception as error:
        reraise_from_handler(error)
        return UNKNOWN


@never_compiled
def unknown() -> Any:
    return UNKNOWN


@never_compiled
def blank() -> Any:
    return BLANK


@never_compiled
def or_blank(value: object) -> Any:
    return BLANK if value is UNKNOWN else value


@never_compiled
def build(kind: str, *parts: Any) -> Any:
    """Rebuild a string or container that compiled code made from sizes and constants."""
    return call_without_dynamo(_build, kind, parts)


def _build(kind: str, parts: tuple[Any, ...]) -> Any:
    try:
        if kind == "format":
            template, keywords, *values = parts
            split = len(values) - len(keywords)
            return template.format(*values[:split], **dict(zip(keywords, values[split:], strict=True)))
        if kind == "dict":
            return dict(zip(parts[::2], parts[1::2], strict=True))
        if kind == "Size":
            return _text(*[f"torch.Size({list(parts)})"] * 2)
        return _text(*parts) if kind == "text" else list(parts) if kind == "list" else parts
    except Exception as error:
        reraise_from_handler(error)
        return BLANK


@never_compiled
def emitter_for_values(keywords: tuple[str, ...], *values: object) -> Emitter:
    if len(values) == 1 and not keywords and type(values[0]) is str:
        return emitter_for_name(values[0])
    return call_without_dynamo(emitter_for_arguments, *call_without_dynamo(known_part, keywords, *values))


def known_part(keywords: tuple[str, ...], msg: object, *values: object) -> tuple[Any, ...]:
    """Return a range's ``(msg, args, kwargs)`` without unknown values.

    The last items of ``values`` belong to ``keywords``. If any format field is unknown, all are dropped, so
    that the template is shown instead of a partly wrong name.
    """
    split = len(values) - len(keywords)
    args, kwargs = values[:split], dict(zip(keywords, values[split:], strict=True))
    fields = (value for key, value in kwargs.items() if key not in (*STYLE_KEYWORDS, IS_TEXT))
    if any(each is UNKNOWN for each in (msg, *args, *fields)):
        args, kwargs = (), {key: value for key, value in kwargs.items() if key in (*STYLE_KEYWORDS, IS_TEXT)}
    known = {key: value for key, value in kwargs.items() if value is not UNKNOWN}
    return NO_TEMPLATE if msg is UNKNOWN else msg, args, known


@never_compiled
def emitter_for_read_key(key: object, as_traced: str) -> Emitter:
    """Return the emitter for ``key``, or for the key seen while tracing if ``key`` is unreadable.

    That happens when precompiled code is loaded in a process where the function is not wrapped.
    """
    return emitter_for_key(key if type(key) is str else as_traced)
