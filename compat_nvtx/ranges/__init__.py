"""Export the range API and register its pickle support.

An unpickled range uses the implementation of the process that loads it.

Stored pickles name ``restore_range`` and ``restore_decorated``, so they must stay here.
"""

import copyreg
import sys
from typing import Any

from ..compiler.dynamo import kept_null
from ..labels import Label
from . import stored
from .choice import CHOICE, ENVIRONMENT, IMPLEMENTATION
from .chosen import NVTXRangeDecorator, mark, range_end, range_pop, range_push, range_start
from .null_class import NullContextDecoratorCompat, NullRange, null_range
from .null_generator import GeneratorNullRange, nullcontext_decorator
from .protocols import Range

__all__ = [
    "CHOICE",
    "ENVIRONMENT",
    "IMPLEMENTATION",
    "NVTXRangeDecorator",
    "NullContextDecoratorCompat",
    "Range",
    "mark",
    "nullcontext_decorator",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
    "stored",
]


def restore_range(name: str | None = None, *style: Any) -> Range:
    """Rebuild a pickled range. Its name is already final, so it is not formatted or truncated again."""
    return range_for_label(Label(name, *style)) if IMPLEMENTATION == "live" else NVTXRangeDecorator()


def restore_decorated(target: object, *label: Any) -> object:
    """Rebuild a pickled decorated callable by decorating ``target`` again."""
    return restore_range(*label)(target)


def _pickle_with(reduce: Any, *kinds: type) -> None:
    for kind in kinds:
        copyreg.pickle(kind, reduce)


_pickle_with(lambda _: (restore_range, ()), NullRange, GeneratorNullRange)
kept_null.register((NullRange, GeneratorNullRange), null_range)

if IMPLEMENTATION == "live":
    from .callables import RangedFunction, is_importable
    from .live import LiveRange, range_for_label
    from .proxies import RangedCallable

    def _reduce_decorated(ranged: Any) -> Any:
        # Another process has another __main__, so cloudpickle stores what is defined there by value.
        by_value = "cloudpickle" in sys._getframe(1).f_globals.get("__name__", "")
        if is_importable(ranged) and not (by_value and ranged.__module__ == "__main__"):
            return ranged.__qualname__  # the wrapper replaced the original under this name
        target = ranged.__wrapped__ if type(ranged) is RangedFunction else ranged._nvtx_target
        return restore_decorated, (target, *ranged._nvtx_label.portable())

    _pickle_with(lambda kept: (restore_range, tuple(kept.label.portable())), LiveRange)
    _pickle_with(_reduce_decorated, RangedCallable, RangedFunction)
