"""Keep the names by which cloudpickle finds our functions in a model that it stored by value.

The public functions are bound methods, and cloudpickle stores the underlying function: by name if its module
has it, and otherwise as code. They claim this module, so that the loading process uses its own
implementation.

Pickles from earlier releases also contain our code, which calls the helpers below through module paths that
no longer exist. Those paths are registered as aliases of this module.
"""

import sys
from typing import Any

from ..compiler.dynamo import handoff
from ..compiler.dynamo.decoratable import is_decoratable
from ..internals.skip_dynamo import call_without_dynamo, never_compiled
from . import chosen, null_class, null_generator
from .choice import IMPLEMENTATION

call_unseen = call_without_dynamo

__all__ = ["call_unseen", "hand_off_live", "hand_off_null", "is_decoratable"]


# Dynamo confuses a pickled function's globals with its module's, so current code may arrive here too.
def hand_off_live(action: str, msg: Any, args: Any, kwargs: Any, kind: type | None = None) -> Any:
    """Forward a call from pickled code to the current implementation."""
    if kind is None and action == "range":
        return chosen.NVTXRangeDecorator(msg, *args, **kwargs)
    return handoff.hand_off_live(action, msg, args, kwargs, kind) if IMPLEMENTATION == "live" else None


def hand_off_null(*, msg: object, again: object = null_class.null_range) -> Any:
    return handoff.hand_off_null(msg=msg, again=again)


@never_compiled
def open_directly(key: str) -> None:
    """Return None, which makes a wrapper from an old pickle fall back to its ``with`` block."""


close_directly = open_directly  # old pickles name it, but never call it


def _hold(method: Any) -> None:
    """Publish a public function's underlying function in this module, so that it is pickled by name."""
    method.__func__.__module__ = __name__
    globals()[method.__name__] = method.__func__


for _name in chosen.__all__:
    _hold(getattr(chosen, _name))
_hold(null_class.NullContextDecoratorCompat)
_hold(null_generator.nullcontext_decorator)
NVTXRangeDecorator: Any = chosen.NVTXRangeDecorator.__func__  # type: ignore[attr-defined]

for _name in ("compiler.decoratable", "compiler.frames", "compiler.handoff", "listeners.direct"):
    sys.modules[f"{__name__.partition('.')[0]}.{_name}"] = sys.modules[__name__]
