"""What users call, and how it is pickled: a stored range comes back as the kind that its process has chosen.

Stored pickles name ``restore_range`` and ``restore_decorated``, so they must stay here.
"""

import copyreg
from typing import Any

from ..labels import STYLE_KEYWORDS
from . import stored
from .choice import CHOICE, ENVIRONMENT, IMPLEMENTATION
from .chosen import NVTXRangeDecorator, mark, range_end, range_pop, range_push, range_start
from .null_class import NullContextDecoratorCompat, NullRange
from .null_generator import GeneratorNullRange, nullcontext_decorator
from .protocols import Range

__all__ = [
    "CHOICE",
    "ENVIRONMENT",
    "IMPLEMENTATION",
    "NVTXRangeDecorator",
    "NullContextDecoratorCompat",
    "mark",
    "nullcontext_decorator",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
    "stored",
]


def restore_range(name: str | None = None, *style: Any) -> Range:
    return NVTXRangeDecorator(message=name, **dict(zip(STYLE_KEYWORDS, style, strict=False)))


def restore_decorated(target: object, *label: Any) -> object:
    return restore_range(*label)(target)


def _pickle_with(reduce: Any, *kinds: type) -> None:
    for kind in kinds:
        copyreg.pickle(kind, reduce)


_pickle_with(lambda _: (restore_range, ()), NullRange, GeneratorNullRange)

if IMPLEMENTATION == "live":
    from .callables import RangedCallable, RangedFunction, RangedPartial, is_importable
    from .live import LiveRange

    def _reduce_decorated(ranged: Any) -> Any:
        if is_importable(ranged):  # it has been put in the place of what it wraps
            return ranged.__qualname__
        return restore_decorated, (ranged.__wrapped__, *ranged._nvtx_label.portable())

    _pickle_with(lambda kept: (restore_range, tuple(kept.label.portable())), LiveRange)
    _pickle_with(_reduce_decorated, RangedCallable, RangedPartial, RangedFunction)
