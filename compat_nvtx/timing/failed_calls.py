"""The calls that the latest exception has passed through. Only the process's end tells if it was fatal."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from .totals.sums import Totals


class FailedCall(NamedTuple):
    totals: Totals
    duration: int


class FailedCalls:
    def __init__(self) -> None:
        self._calls: list[FailedCall] = []
        self._errors: set[tuple[int, type]] = set()
        """An exception itself would keep the tensors of its frames alive."""

    def add(self, totals: Totals, duration: int) -> None:
        error = sys.exc_info()[1]
        inner = self._calls[-1].totals.path if self._calls else ()
        is_around = len(inner) > len(totals.path) and inner[: len(totals.path)] == totals.path
        is_the_same = error is not None and not self._errors.isdisjoint(
            map(_identity, (error, error.__cause__))
        )
        if not (is_around and is_the_same):
            self._calls, self._errors = [], set()
        self._calls.append(FailedCall(totals, duration))
        self._errors.add(_identity(error))

    def by(self, errors: Sequence[BaseException]) -> list[FailedCall]:
        """Innermost first."""
        return [] if self._errors.isdisjoint(map(_identity, errors)) else self._calls


def _identity(error: BaseException | None) -> tuple[int, type]:
    return id(error), type(error)
