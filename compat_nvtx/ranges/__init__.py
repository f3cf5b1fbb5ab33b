"""The choice of implementation, made once, and the names that follow from it."""

import os
from typing import Any, Final

from ..diagnostics import warn_once
from ..environment import detect_environment
from ..labels import STYLE_KEYWORDS
from ..selection import choose
from ..settings import read_settings
from .null_class import NullContextDecoratorCompat
from .null_generator import nullcontext_decorator
from .protocols import Range, RangeFactory

__all__ = [
    "IMPLEMENTATION",
    "NVTXRangeDecorator",
    "NullContextDecoratorCompat",
    "mark",
    "nullcontext_decorator",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
]

SETTINGS: Final = read_settings(os.environ)
ENVIRONMENT: Final = detect_environment()
CHOICE: Final = choose(ENVIRONMENT, SETTINGS)
IMPLEMENTATION: Final = CHOICE.implementation

for _problem in SETTINGS.problems:
    warn_once(_problem, _problem)

NVTXRangeDecorator: RangeFactory

if IMPLEMENTATION == "live":
    from . import live
    from .markers import mark, range_end, range_pop, range_push, range_start

    live.activate(SETTINGS)
    NVTXRangeDecorator = live.NVTXRangeDecorator
else:
    from .null_markers import mark, range_end, range_pop, range_push, range_start

    NVTXRangeDecorator = NullContextDecoratorCompat if IMPLEMENTATION == "class" else nullcontext_decorator


def restore_range(name: str | None = None, *style: Any) -> Range:
    """Unpickle a range as this process's kind. Pickles name this function: it must not move."""
    return NVTXRangeDecorator(message=name, **dict(zip(STYLE_KEYWORDS, style, strict=False)))


def restore_decorated(target: object, *label: Any) -> object:
    """Unpickle a decorated callable. Pickles name this function too."""
    return restore_range(*label)(target)
