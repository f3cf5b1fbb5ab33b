"""Share one signature and one help text between the implementations of each public function."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

RANGE_HELP = """

Use it as a context manager, or as a decorator with or without parentheses. Pass changing values as
arguments rather than in an f-string, so that they cause no recompile.

Args:
    msg: The name, or the function to decorate. With further arguments, a ``str.format`` template.
    *args: The positional values for the template.
    message: Another way to pass ``msg``, as in ``nvtx.annotate``.
    color: The color in the profiler, as a name or an integer RGB value.
    domain: The name of the NVTX domain.
    category: The category within the domain, as a name or an integer.
    payload: A number, or a sequence of numbers, to attach to the event. Tensors are ignored.
    **kwargs: The keyword values for the template.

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
    """Declare the signature that users see.

    The real functions collect these keywords in ``**kwargs``, because five defaults would slow every call.
    """


def takes_a_label(function: F) -> F:
    """Give ``function`` the signature of ``_label_parameters``, keeping its return annotation."""
    returns = inspect.signature(function).return_annotation
    function.__signature__ = inspect.signature(_label_parameters).replace(return_annotation=returns)  # type: ignore[attr-defined]
    return function


def makes_a_range(function: F) -> F:
    """Append ``RANGE_HELP`` to the docstring of a range factory, and give it the shared signature."""
    function.__doc__ = inspect.cleandoc(function.__doc__ or "") + RANGE_HELP.replace(
        "NAME", function.__name__
    )
    return takes_a_label(function)


def documented_as(other: Callable[..., Any]) -> Callable[[F], F]:
    """Return a decorator that copies the docstring of ``other``."""

    def document(function: F) -> F:
        function.__doc__ = other.__doc__
        return function

    return document
