"""NVTX ranges that never change what the compiler does."""

from .ranges import (
    IMPLEMENTATION,
    NullContextDecoratorCompat,
    NVTXRangeDecorator,
    mark,
    nullcontext_decorator,
    range_end,
    range_pop,
    range_push,
    range_start,
)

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
