"""Wrap a function of torch's."""

import contextlib
import functools
from collections.abc import Callable, Iterator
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


@contextlib.contextmanager
def temporarily_around(owner: Any, name: str, hook: Callable[..., Any]) -> Iterator[None]:
    """As ``around``. If another patch has come on top by the end, ours stays under it and does nothing."""
    own, active = vars(owner).get(name), True
    around(owner, name)(lambda original, *a, **k: hook(original, *a, **k) if active else original(*a, **k))
    patched = vars(owner)[name]
    try:
        yield
    finally:
        active = False
        if vars(owner)[name] is patched:
            delattr(owner, name) if own is None else setattr(owner, name, own)
