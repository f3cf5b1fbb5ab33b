"""Wrap a function of torch's."""

import functools
from collections.abc import Callable
from typing import Any


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Make ``owner.name(...)`` call ``hook(original, ...)``. Raises if there is no such function."""
    original = getattr(owner, name)

    def patch(hook: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        setattr(owner, name, patched)

    return patch
