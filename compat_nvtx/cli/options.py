"""Define the argument types, options and checks that several commands share."""

import argparse
import math
import os
from collections.abc import Callable, Iterable
from typing import Any

from ..profiler.record.costs import check_peaks
from ..profiler.record.rows import Record
from ..util.errors import InputError
from ..util.files import require_writable


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"{text!r} is not above 0")
        return value

    return number


def percentage(text: str) -> float:
    value = float(text.strip().removesuffix("%"))
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 0")
    return value


def whole_number(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if (value := int(text)) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is below {least}")
        return value

    return number


def add_html(parser: Any) -> None:
    parser.add_argument("--html", metavar="FILE", help="write one page that needs nothing else to open")


def check_output(option: str, path: str | None, others: Iterable[str]) -> None:
    """Reject an output file that is unwritable or would overwrite one of ``others``, before any long work."""
    if path is not None:
        if os.path.realpath(path) in map(os.path.realpath, others):
            raise InputError(f"{option} would overwrite {path}")
        require_writable(path)


def require_costs(record: Record, path: str) -> None:
    if not record.has_costs():
        why = " ".join(record.costs.notes) if record.costs else ""
        raise InputError(
            f"{path} has no costs. {why or 'Make it with `compat-nvtx run --costs --json FILE`.'}"
        )


def add_peak(parser: Any) -> None:
    parser.add_argument(
        "--peak",
        type=_peak,
        action="append",
        default=[],
        metavar="KIND=RATE",
        help="the hardware's FLOP/s for a dtype, or its bytes/s, as in bfloat16=989e12 or bytes=3.35e12",
    )


def _peak(text: str) -> tuple[str, float]:
    kind, _, rate = text.partition("=")
    try:
        check_peaks({kind.strip(): float(rate)})
        return kind.strip(), float(rate)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not KIND=RATE, as in float32=67e12: {error}") from None
