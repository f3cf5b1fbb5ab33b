"""Bind the public range functions to the selected implementation, and activate it if ranges are on."""

import atexit

from ..selection import warn_if_switched_late
from .choice import IMPLEMENTATION
from .null_class import NullContextDecoratorCompat
from .null_generator import nullcontext_decorator
from .protocols import RangeFactory

__all__ = ["NVTXRangeDecorator", "mark", "range_end", "range_pop", "range_push", "range_start"]

NVTXRangeDecorator: RangeFactory

if IMPLEMENTATION == "live":
    from ..compiler.activate import activate
    from ..listeners.everyone import add_listeners
    from ..listeners.nvtx.events import warn_if_silent
    from . import live
    from .markers import mark, range_end, range_pop, range_push, range_start

    warn_if_silent()
    add_listeners()
    activate()
    NVTXRangeDecorator = live.NVTXRangeDecorator
else:
    from .null_markers import mark, range_end, range_pop, range_push, range_start

    atexit.register(warn_if_switched_late)
    NVTXRangeDecorator = NullContextDecoratorCompat if IMPLEMENTATION == "class" else nullcontext_decorator
