"""Define the protocols that every range implementation satisfies, for type checkers."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload, runtime_checkable

import torch

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


@runtime_checkable
class Range(Protocol):
    """The type of what ``NVTXRangeDecorator("name")`` returns: a context manager that is also a decorator.

    Use it to annotate a range that you keep, as in ``self.scope: Range = NVTXRangeDecorator("block")``.
    """

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...

    def __call__(self, function: T, /) -> T: ...


class RangeFactory(Protocol):
    """The type of ``NVTXRangeDecorator``. It decorates a callable, but uses a module or class as a name."""

    @overload
    def __call__(
        self,
        msg: torch.nn.Module | type,
        *args: object,
        color: str | int | None = None,
        domain: str | None = None,
        category: str | int | None = None,
        payload: object = None,
        **kwargs: object,
    ) -> Range: ...

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        msg: F,
        *,
        message: object = None,
        color: str | int | None = None,
        domain: str | None = None,
        category: str | int | None = None,
        payload: object = None,
    ) -> F: ...

    @overload
    def __call__(
        self,
        msg: object = None,
        *args: object,
        message: object = None,
        color: str | int | None = None,
        domain: str | None = None,
        category: str | int | None = None,
        payload: object = None,
        **kwargs: object,
    ) -> Range: ...
