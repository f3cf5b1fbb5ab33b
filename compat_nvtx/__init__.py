"""NVTX ranges that never change what ``torch.compile`` does.

The environment variables are read on import. The rest of the package is loaded when torch is imported, so
that saved result files can be read without torch.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from .settings import SETTINGS as _SETTINGS
from .util import imports as _imports
from .util import signals as signals  # `run` needs this if a signal interrupts the later imports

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
    """Import the public names into this module, and start timing if it is enabled."""
    from . import ranges
    from .ranges import modules, third_party

    names = vars(modules) | vars(third_party) | vars(ranges)
    globals().update({name: names[name] for name in __all__})
    if _SETTINGS.timing:
        importlib.import_module(f"{__name__}.timing")  # it prints its report at exit


def _load_after_torch() -> None:
    if not _imports.is_importing_from(__name__):  # a half-imported submodule cannot be imported again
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
    # Load as soon as torch is imported: on first use in compiled code, Dynamo would trace the import.
    _imports.after_import("torch", _load_after_torch)
    _imports.after_import(f"{__name__}.ranges", _load)

    def __getattr__(name: str) -> object:
        if name not in __all__ and not (name == "timing" and _SETTINGS.timing):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _load()
        return globals()[name]
