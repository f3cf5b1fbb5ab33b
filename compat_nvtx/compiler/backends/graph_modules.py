"""Emit ranges for any tagged graph module, such as an exported program, a split-graph piece or a branch.

Dynamo, TorchScript and pickle need the original ``forward``. So a version with ranges replaces it only for
the duration of a call, and only while a listener is active.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling

from ...internals.fallbacks import warning_on_failure
from ...internals.flags import is_symbolic
from ...internals.patches import Hook, around
from ...internals.skip_dynamo import call_without_dynamo, is_dynamo_watching, never_compiled
from ...listeners.device.moved import noting_devices
from ..dynamo.handoff import hand_off_nothing
from ..plan import frames, runtime, tags
from . import export, fx

_STAGE = "graph modules"
_lock = threading.Lock()


class _Swap:
    """Switches a graph module's class between its original ``forward`` and the one with ranges."""

    def __init__(self, module: Any) -> None:
        self.plain, self._calls = type(module).forward, 0
        self.ranged: Callable[..., Any] | None = None
        self.is_exported = any(scope.instance >= tags.FIRST_EXPORTED for scope in tags.scopes_of(module))
        with warning_on_failure(_STAGE):
            if fx.may_hold_ranges(module):
                backward = fx.is_backward(module)  # a backend may be built on AOTAutograd
                has_backward = not (backward or self.is_exported)
                self.ranged = fx.forward_with_ranges(module, backward=backward, has_backward=has_backward)
                if self.is_exported:
                    self.ranged = noting_devices(self.ranged)

    def count(self, kind: Any, change: int) -> None:
        """Update the number of active calls, and use the ``forward`` with ranges while there are any."""
        with _lock:
            self._calls += change
            if kind.forward in (self.plain, self.ranged):  # else `recompile()` has replaced it meanwhile
                kind.forward = self.ranged if self._calls else self.plain


class _RangedCall:
    """A mixin for FX's ``_WrappedCall`` that swaps in the ``forward`` with ranges during a call."""

    cls: type
    call_plain: Any
    swap: _Swap | None = None

    @never_compiled
    def __call__(self, obj: Any, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            hand_off_nothing()
        elif export.has_a_tracer() and not kwargs and not is_dynamo_watching():
            with export.interpreting(obj):
                return self.call_plain(obj, *args)
        elif runtime.has_listeners() and not is_dynamo_watching() and (swap := self._prepared(obj)):
            swap.count(type(obj), 1)
            try:
                with frames.running_exported() if swap.is_exported else contextlib.nullcontext():
                    return self.call_plain(obj, *args, **kwargs)
            finally:
                swap.count(type(obj), -1)
        return self.call_plain(obj, *args, **kwargs)

    def _prepared(self, module: Any) -> _Swap | None:
        """Return the module's ``_Swap``, rebuilt after a recompile, or None if it gets no ranges."""
        kind: Any = type(module)
        if id(kind) != id(self.cls) or "forward" in vars(module) or is_symbolic():
            return None
        if self.swap is None or kind.forward not in (self.swap.plain, self.swap.ranged):
            self.swap = call_without_dynamo(_Swap, module)
        return self.swap if self.swap.ranged else None


@functools.cache
def _with_ranges(kind: Any) -> Any:
    return type(kind.__name__, (_RangedCall, kind), {"call_plain": kind.__call__})


@around(
    "torch.fx.graph_module:GraphModule.recompile",
    purpose="have the calls of a graph module with tags show its ranges",
    cause="a graph module's code is pickled and traced, so ranges cannot be written into it for good",
    stage=_STAGE,
)
def follow_calls(module: Any, *_: object, **__: object) -> Hook:
    yield
    # A lazy graph module recompiles on its first call, when Dynamo may be active and would trace `_follow`.
    call_without_dynamo(_follow, module)
    return None


def _follow(module: Any) -> None:
    if tags.has_tags(module) and not isinstance(caller := type(module)._wrapped_call, _RangedCall):
        caller.__class__ = _with_ranges(caller.__class__)


PATCHES = (follow_calls,)
