"""The warning for when torch is not as we expect. There is one for each loss, however many causes it has."""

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
    if not isinstance(cause, str):
        reraise_from_handler(cause)
    _losses[loss] += 1
    detail = cause if isinstance(cause, str) else describe(cause)
    warn_once(loss, f"{loss}, because torch's internals are not as expected for {stage} ({detail})")


def failures() -> int:
    """How often ranges inside compiled code have been given up in this process."""
    return _losses[INNER_RANGES]


@contextlib.contextmanager
def warning_on_failure(stage: str, loss: str = INNER_RANGES) -> Iterator[None]:
    """For code of ours that torch calls other than through a patch."""
    try:
        yield
    except Exception as error:
        warn_of_lost_feature(stage, error, loss)


def private(owner: object, name: str, *, otherwise: Any, loss: str) -> Any:
    """torch's private ``owner.name``. If that is gone, warns of ``loss`` and returns ``otherwise``."""
    try:
        return operator.attrgetter(name)(owner)
    except AttributeError as error:
        warn_of_lost_feature(name, error, loss)
        return otherwise
