"""The names by which cloudpickle finds our functions, in a model that it has stored by value.

The public functions are bound methods, and cloudpickle stores the function inside: by name if its module has
it, and otherwise as code. They name this module, so that the loading process uses its own.

Released cloudpickles also hold code of ours, which calls the helpers below by paths that have since gone.
Those paths are aliases of this module.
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


# Dynamo takes the stored code's globals for those of its module, so today's code may be sent here too.
def hand_off_live(action: str, msg: Any, args: Any, kwargs: Any, kind: type | None = None) -> Any:
    if kind is None and action == "range":
        return chosen.NVTXRangeDecorator(msg, *args, **kwargs)
    return handoff.hand_off_live(action, msg, args, kwargs, kind) if IMPLEMENTATION == "live" else None


def hand_off_null(*, msg: object, again: object = null_class.null_range) -> Any:
    return handoff.hand_off_null(msg=msg, again=again)


@never_compiled
def open_directly(key: str) -> None:
    """A stored wrapper of a function asks this first. None makes it use its ``with``."""


close_directly = open_directly  # stored, but never called


def _hold(method: Any) -> None:
    method.__func__.__module__ = __name__
    globals()[method.__name__] = method.__func__


for _name in chosen.__all__:
    _hold(getattr(chosen, _name))
_hold(null_class.NullContextDecoratorCompat)
_hold(null_generator.nullcontext_decorator)
NVTXRangeDecorator: Any = chosen.NVTXRangeDecorator.__func__  # type: ignore[attr-defined]

for _name in ("compiler.decoratable", "compiler.frames", "compiler.handoff", "listeners.direct"):
    sys.modules[f"{__name__.partition('.')[0]}.{_name}"] = sys.modules[__name__]
