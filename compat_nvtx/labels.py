"""Convert a user's arguments into a label that every profiler accepts. Bad arguments never raise."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .kinds import ORDINARY, Kind, Phase, suffix_of
from .util.signals import reraise_from_handler

MAX_NAME_LENGTH = 4096
UNNAMED = "(unnamed)"
STYLE_KEYWORDS = ("color", "domain", "category", "payload")
IS_TEXT = "_nvtx_is_text"
"""This keyword marks a name from another library, which must not be treated as a format string."""
PLAIN_TYPES = frozenset({str, int, float, bool, bytes, type(None)})

# A field such as "{:9999999999}" would allocate gigabytes before the name is cut.
_HUGE_FIELD = re.compile(r"\{[^{}]*:[^{}]*[0-9]{7}")


class Label(NamedTuple):
    """The sanitized name and NVTX attributes of a range.

    ``make_label`` builds one from the user's arguments. Decorated functions and compiled code carry it as a
    string key, and an ``Emitter`` pairs it with the NVTX functions that emit it.
    """

    name: str | None
    color: str | int | tuple[float, ...] | None = None
    domain: str | None = None
    category: str | int | None = None
    payload: Any = None
    kind: Kind | None = None
    """This is None for an ordinary range, which includes every range that a user creates."""

    @property
    def shown_name(self) -> str:
        return UNNAMED if self.name is None else self.name

    @property
    def phase(self) -> Phase:
        return "forward" if self.kind is None else self.kind.phase

    def in_phase(self, phase: Phase) -> "Label":
        """Return a copy for the given phase, with that phase's suffix added to the name."""
        kind = (self.kind or ORDINARY)._replace(phase=phase)
        return self._replace(name=self.shown_name + suffix_of(phase), kind=kind)

    def of_gradient(self) -> "Label":
        """Return the label of the backward range, which a range and its recomputation share."""
        if self.phase == "recompute":
            return self._replace(name=self.shown_name.removesuffix(suffix_of("recompute"))).in_phase(
                "backward"
            )
        return self.in_phase("backward")

    def portable(self) -> "Label":
        """Return this label with a payload that JSON and pickle can store."""
        if self.payload is None or type(self.payload) in (int, float):
            return self
        return self._replace(payload=_numbers(self.payload))

    def to_key(self) -> str:
        """Serialize the label as one string, which Dynamo can treat as a constant."""
        return json.dumps(self.portable())

    @classmethod
    def from_key(cls, key: str) -> "Label":
        return cls.from_json(json.loads(key))

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Label":
        label = cls(*map(_with_tuples, fields))
        return label if label.kind is None else label._replace(kind=Kind(*label.kind))


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if type(value) is list else value


def make_label(
    msg: object, args: Sequence[object], kwargs: Mapping[str, Any], *, fill_in: bool = True
) -> Label:
    """Return the label for ``NVTXRangeDecorator(msg, *args, **kwargs)``.

    If ``fill_in`` is false, the name is left as the unformatted template.
    """
    if not kwargs:
        return Label(_name(msg, args if fill_in else (), kwargs))
    fields = dict(kwargs)
    if msg is None:
        msg = fields.pop("message", None)
    # torch.cuda.nvtx.range formats "load {domain}" with domain="x", so we do too.
    formats = not fields.pop(IS_TEXT, False) and (
        args
        or any(
            keyword not in STYLE_KEYWORDS or (type(msg) is str and "{" + keyword in msg) for keyword in fields
        )
    )
    domain, category = kwargs.get("domain"), kwargs.get("category")
    return Label(
        _name(msg, args, fields) if formats and fill_in else _name(msg, (), {}),
        _color(kwargs.get("color")),
        None if domain is None else _text(domain),
        category if category is None or _is_uint32(category) else _text(category),
        _payload(kwargs.get("payload")),
    )


def _name(msg: object, args: Sequence[object], fields: Mapping[str, object]) -> str | None:
    if msg is None:
        return None
    name = _text(msg)
    if (args or fields) and not (":" in name and _HUGE_FIELD.search(name)):
        try:
            return _text(name.format(*args, **fields))
        except Exception as error:  # fall back to the unformatted template
            reraise_from_handler(error)
    return name


def _text(value: object) -> str:
    """Convert any value to a string of limited length that is valid as a UTF-8 C string."""
    if type(value) is not str:
        try:
            if isinstance(value, bytes):
                value = value.decode(errors="backslashreplace")
            value = str.__str__(value if isinstance(value, str) else str(value))
        except Exception as error:
            reraise_from_handler(error)
            value = f"<{type(value).__name__}>"
    if len(value) > MAX_NAME_LENGTH:
        value = value[: MAX_NAME_LENGTH - 3] + "..."
    if not value.isascii():
        value = value.encode(errors="backslashreplace").decode()
    return value.replace("\0", "\\x00")


def _is_uint32(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**32


def _color(color: Any) -> str | int | tuple[float, ...] | None:
    if type(color) in (tuple, list):
        return _numbers(color)
    if isinstance(color, str):
        return _text(color)
    return color if _is_uint32(color) else None


def _payload(payload: Any) -> Any:
    """Return the payload in a form that NVTX accepts, or None if it is unsupported."""
    kind = type(payload)
    if kind is int:
        return payload if -(2**63) <= payload < 2**63 else None
    if kind in (tuple, list):
        return _numbers(payload)
    if kind.__module__ == "numpy":
        if kind.__name__.startswith(("int", "uint", "float")):
            return _payload(payload.item())
        return payload if kind.__name__ == "ndarray" else None
    # Reading anything else, a tensor above all, could synchronise or be traced.
    return payload if kind in (float, range, bytes) else None


def _numbers(values: Any) -> tuple[float, ...] | None:
    try:
        numbers = tuple(values.tolist() if hasattr(values, "tolist") else values)
    except Exception as error:
        reraise_from_handler(error)
        return None
    return numbers if all(type(n) is float or (type(n) is int and abs(n) < 2**63) for n in numbers) else None
