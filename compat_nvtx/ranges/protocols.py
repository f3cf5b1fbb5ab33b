"""The types that every implementation has, for type checkers."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Range(Protocol):
    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...

    def __call__(self, function: T, /) -> T: ...


class RangeFactory(Protocol):
    @overload
    def __call__(self, function: F, /) -> F: ...  # type: ignore[overload-overlap]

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
