"""The signature and the help that the implementations of a public function share."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

RANGE_HELP = """

It is a context manager and a decorator, with or without parentheses. Further arguments fill in ``msg`` as
``str.format`` does, and cause no recompile when they change. ``message``, ``color``, ``domain``,
``category`` and ``payload`` mean what they mean to ``nvtx.annotate``.

>>> from compat_nvtx import NAME
>>> @NAME("double", color="green")
... def double(x):
...     return 2 * x
>>> with NAME("step {}", 7):
...     double(21)
42
"""


def _label_parameters(
    _: object,
    /,
    msg: object = None,
    *args: object,
    message: object = None,
    color: str | int | None = None,
    domain: str | None = None,
    category: str | int | None = None,
    payload: object = None,
    **kwargs: object,
) -> None:
    """The functions collect these keywords in ``**kwargs``: five defaults would slow every empty range."""


def takes_a_label(function: F) -> F:
    returns = inspect.signature(function).return_annotation
    function.__signature__ = inspect.signature(_label_parameters).replace(return_annotation=returns)  # type: ignore[attr-defined]
    return function


def makes_a_range(function: F) -> F:
    function.__doc__ = (function.__doc__ or "") + RANGE_HELP.replace("NAME", function.__name__)
    return takes_a_label(function)


def documented_as(other: Callable[..., Any]) -> Callable[[F], F]:
    def document(function: F) -> F:
        function.__doc__ = other.__doc__
        return function

    return document
