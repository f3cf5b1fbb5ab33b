"""Remember the calls that the latest exception unwound, in case it turns out to be fatal."""

import sys
import traceback
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import NamedTuple

from ...internals.places import is_framework_file
from .totals.sums import Totals


class FailedCall(NamedTuple):
    totals: Totals
    duration: int


class _Sighting(NamedTuple):
    """This identifies an exception without keeping its frames' tensors alive. An id alone could be reused."""

    identity: int
    kind: type
    lines: list[tuple[CodeType, int]]
    """These are the user's lines in the traceback, innermost first."""

    def can_have_become(self, later: "_Sighting") -> bool:
        """Return whether ``later`` can be the same exception after it has unwound further."""
        is_alike = self.identity == later.identity and self.kind is later.kind
        return is_alike and later.lines[: len(self.lines)] == self.lines


def _sighting(error: BaseException) -> _Sighting:
    lines = [(frame.f_code, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    own = [(code, number) for code, number in reversed(lines) if not is_framework_file(code.co_filename)]
    return _Sighting(id(error), type(error), own)


class FailedCalls:
    def __init__(self) -> None:
        self._calls: list[FailedCall] = []
        self._latest: _Sighting | None = None

    def add(self, totals: Totals, duration: int) -> None:
        error = sys.exc_info()[1]
        inner = self._calls[-1].totals.path if self._calls else ()
        is_around = len(inner) > len(totals.path) and inner[: len(totals.path)] == totals.path
        if not (is_around and error is not None and self._is_among([error, error.__cause__])):
            self._calls = []
        self._calls.append(FailedCall(totals, duration))
        self._latest = None if error is None else _sighting(error)

    def by(self, errors: Sequence[BaseException]) -> list[FailedCall]:
        """Return the calls that one of these exceptions unwound, innermost first."""
        return self._calls if self._is_among(errors) else []

    def _is_among(self, errors: Iterable[BaseException | None]) -> bool:
        latest = self._latest
        return latest is not None and any(
            latest.can_have_become(_sighting(error)) for error in errors if error is not None
        )
