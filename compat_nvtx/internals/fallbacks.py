"""Warn when torch's internals are not as expected, once per lost feature however many causes it has."""

import contextlib
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..util.diagnostics import warn_once
from ..util.errors import describe
from ..util.signals import reraise_from_handler

INNER_RANGES = "ranges inside compiled code will be missing"

_losses: Counter[str] = Counter()


def warn_of_lost_feature(stage: str, cause: BaseException | str, loss: str = INNER_RANGES) -> None:
    """Warn that ``cause`` broke ``stage``. ``loss`` tells the user what will no longer work."""
    if not isinstance(cause, str):
        reraise_from_handler(cause)
    _losses[loss] += 1
    detail = cause if isinstance(cause, str) else describe(cause)
    warn_once(loss, f"{loss}, because torch's internals are not as expected for {stage} ({detail})")


def failures() -> int:
    """Return how many failures in this process have cost ranges inside compiled code."""
    return _losses[INNER_RANGES]


@contextlib.contextmanager
def warning_on_failure(stage: str, loss: str = INNER_RANGES) -> Iterator[None]:
    """Turn an exception into a warning. Use this in callbacks that torch calls outside of a patch."""
    try:
        yield
    except Exception as error:
        warn_of_lost_feature(stage, error, loss)


def private(owner: object, name: str, *, otherwise: Any, loss: str) -> Any:
    """Return torch's private ``owner.name``, or warn about ``loss`` and return ``otherwise``."""
    try:
        return operator.attrgetter(name)(owner)
    except AttributeError as error:
        warn_of_lost_feature(name, error, loss)
        return otherwise
