"""NVTX ranges that never change what the compiler does.

The switches are read here. All else waits for torch, so that reading saved files needs none.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from .settings import SETTINGS as _SETTINGS
from .util import imports as _imports
from .util import signals as signals  # `run` needs it if a signal interrupts the rest

__all__ = [
    "IMPLEMENTATION",
    "NVTXRangeDecorator",
    "NullContextDecoratorCompat",
    "Range",
    "annotate_modules",
    "mark",
    "nullcontext_decorator",
    "patch_nvtx",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
]


def _load() -> None:
    from . import ranges
    from .ranges import modules, third_party

    names = vars(modules) | vars(third_party) | vars(ranges)
    globals().update({name: names[name] for name in __all__})
    if _SETTINGS.timing:
        importlib.import_module(f"{__name__}.timing")  # which reports at exit


def _load_after_torch() -> None:
    if not _imports.is_importing_from(__name__):  # or that module is not ready to be imported again
        _load()


if TYPE_CHECKING:
    from .ranges import (
        IMPLEMENTATION,
        NullContextDecoratorCompat,
        NVTXRangeDecorator,
        Range,
        mark,
        nullcontext_decorator,
        range_end,
        range_pop,
        range_push,
        range_start,
    )
    from .ranges.modules import annotate_modules
    from .ranges.third_party import patch_nvtx
elif "torch" in sys.modules:
    _load()
else:
    # The names cannot wait for their first use: in compiled code, Dynamo would trace the import.
    _imports.after_import("torch", _load_after_torch)
    _imports.after_import(f"{__name__}.ranges", _load)

    def __getattr__(name: str) -> object:
        if name not in __all__ and not (name == "timing" and _SETTINGS.timing):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _load()
        return globals()[name]
