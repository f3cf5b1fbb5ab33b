"""Provide the replacements that ``patch_nvtx`` installs in the ``nvtx`` package.

This module is imported only if that package is available.
"""

import dataclasses
from typing import Any, Literal

from nvtx import nvtx as original
from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.classes import TRACED_AS
from ..internals.skip_dynamo import call_without_dynamo, entry_point, never_compiled
from ..listeners.open_ranges import paired
from . import chosen
from .choice import IMPLEMENTATION

_LIVE = IMPLEMENTATION == "live"


@never_compiled
def _call(function: Any, *, message: Any, color: Any, domain: Any, category: Any, payload: Any) -> Any:
    """Call ``function`` with keywords only: up to torch 2.11, Dynamo guards on the first positional one."""
    return function(
        message=message, color=color, domain=domain, category=category, payload=payload, _nvtx_is_text=True
    )


class annotate(original.annotate):  # type: ignore[misc]
    @never_compiled
    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() and cls is annotate:  # Dynamo can resume only our own range
            return _range(*args, **kwargs)
        return object.__new__(cls)

    @never_compiled
    def __init__(
        self,
        message: Any = None,
        color: Any = None,
        domain: Any = None,
        category: Any = None,
        payload: Any = None,
    ) -> None:
        if not is_dynamo_compiling():
            call_without_dynamo(_initialise, self, message, color, domain, category, payload)
        self._nvtx_style = color, domain, category, payload
        self._nvtx_message = message
        self._nvtx_range = _range(message, color, domain, category, payload)

    @never_compiled
    def __enter__(self) -> "annotate":
        if _LIVE and not is_dynamo_compiling():
            self._nvtx_range.__enter__(2)
        elif _LIVE:
            self._nvtx_range.__enter__()
        return self

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object) -> Literal[False]:
        if _LIVE and not is_dynamo_compiling():
            self._nvtx_range.__exit__(kind, error, traceback, 2)
        elif _LIVE:
            self._nvtx_range.__exit__(kind, error, traceback)
        return False

    def __call__(self, func: Any) -> Any:
        if self._nvtx_message is None:
            return _range(getattr(func, "__name__", None), *self._nvtx_style)(func)
        return self._nvtx_range(func)


# Pickle it as `nvtx.annotate`, which also exists in a process that is not patched.
annotate.__module__, annotate.__doc__ = "nvtx", original.annotate.__doc__


@never_compiled
def _traced(*args: Any, **kwargs: Any) -> Any:
    return _range(*args, **kwargs)


setattr(annotate, TRACED_AS, _traced)


def _initialise(made: annotate, *arguments: Any) -> None:
    """Run the original constructor, so that attributes such as ``domain`` exist."""
    original.annotate.__init__(made, *arguments)


@entry_point
def _range(
    _: object,
    /,
    message: Any = None,
    color: Any = None,
    domain: Any = None,
    category: Any = None,
    payload: Any = None,
) -> Any:
    function = chosen.NVTXRangeDecorator
    return _call(function, message=message, color=color, domain=domain, category=category, payload=payload)


@entry_point
def push_range(
    _: object,
    /,
    message: Any = None,
    color: Any = "blue",
    domain: Any = None,
    category: Any = None,
    payload: Any = None,
) -> None:
    _call(chosen.range_push, message=message, color=color, domain=domain, category=category, payload=payload)


@entry_point
def pop_range(_: object, /, domain: Any = None) -> None:
    if _LIVE and not is_dynamo_compiling():
        call_without_dynamo(paired.pop, domain)
    else:
        chosen.range_pop()


@entry_point
def start_range(
    _: object,
    /,
    message: Any = None,
    color: Any = None,
    domain: Any = None,
    category: Any = None,
    payload: Any = None,
) -> Any:
    function = chosen.range_start
    return _call(
        function, message=message, color=color, domain=domain, category=category, payload=payload
    ), domain


@entry_point
def end_range(_: object, /, range_id: Any) -> None:
    if range_id is None:
        return
    if is_dynamo_compiling() or range_id[1] is None or isinstance(range_id[1], str):
        chosen.range_end(range_id[0])
    else:  # it was started before the patch
        original.end_range(range_id)


@entry_point
def mark(
    _: object,
    /,
    message: Any = None,
    color: Any = "blue",
    domain: Any = None,
    category: Any = None,
    payload: Any = None,
) -> None:
    _call(chosen.mark, message=message, color=color, domain=domain, category=category, payload=payload)


@dataclasses.dataclass
class Attributes:
    """The event attributes of a ``Domain``.

    The package keeps none while no tool is attached, but timing needs the name.
    """

    message: Any = None
    color: Any = None
    category: Any = None
    payload: Any = None


class Domain:
    """A replacement for an ``nvtx`` domain. Everything but ranges and marks goes to the original domain."""

    @never_compiled
    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") or attribute == "name":
            raise AttributeError(attribute)
        return getattr(original.get_domain(self.name), attribute)

    def get_registered_string(self, string: str) -> str:
        return string

    def get_category_id(self, name: str) -> str:
        return name

    @never_compiled
    def get_event_attributes(self, *args: Any, **kwargs: Any) -> Attributes:
        return Attributes(*args, **kwargs)

    @never_compiled
    def set_event_attributes(self, attributes: Attributes, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(attributes, name, value)

    @never_compiled
    def _use(self, function: Any, attributes: Any, changes: dict[str, Any]) -> Any:
        if attributes is None:
            return _call(function, domain=self.name, **{**_NO_ATTRIBUTES, **changes})
        self.set_event_attributes(attributes, **changes)
        return _call(
            function,
            message=attributes.message,
            color=attributes.color,
            domain=self.name,
            category=attributes.category,
            payload=attributes.payload,
        )

    @never_compiled
    def push_range(self, attributes: Any = None, **changes: Any) -> None:
        self._use(chosen.range_push, attributes, changes)

    @never_compiled
    def pop_range(self) -> None:
        pop_range(self.name)

    @never_compiled
    def start_range(self, attributes: Any = None, **changes: Any) -> Any:
        return self._use(chosen.range_start, attributes, changes)

    @never_compiled
    def end_range(self, range_id: int) -> None:
        chosen.range_end(range_id)

    @never_compiled
    def mark(self, attributes: Any = None, **changes: Any) -> None:
        self._use(chosen.mark, attributes, changes)


_NO_ATTRIBUTES = vars(Attributes())
_domains: dict[str | None, Domain] = {}


@never_compiled
def get_domain(name: str | None = None) -> Domain:
    return Domain(name) if is_dynamo_compiling() else _domains.setdefault(name, Domain(name))


REPLACEMENTS = {
    each.__name__: each
    for each in (annotate, push_range, pop_range, start_range, end_range, mark, get_domain)
}
