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
from .ranges.modules import annotate_modules
from .ranges.third_party import patch_nvtx
from .settings import SETTINGS as _SETTINGS

__all__ = [
    "IMPLEMENTATION",
    "NVTXRangeDecorator",
    "NullContextDecoratorCompat",
    "annotate_modules",
    "mark",
    "nullcontext_decorator",
    "patch_nvtx",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
]

if _SETTINGS.timing:
    from . import timing as timing  # which reports at exit
