"""Implement the real range, which is used while ranges or timing are on.

Stored pickles name ``LiveRange``, ``resolve``, ``range_for_label`` and ``range_for_key``, so they stay here.
"""

import sys
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.decoratable import is_decoratable
from ..compiler.dynamo.handoff import hand_off_live
from ..compiler.plan.resumed import RangeObject, Resumed
from ..internals.profiler import PROFILING, profiler_flags
from ..internals.skip_dynamo import call_without_dynamo, entry_point, never_compiled
from ..labels import MAX_NAME_LENGTH, Label
from ..listeners.device import captures
from ..listeners.nvtx.emitters import emitter_for_arguments, emitter_for_key, emitter_for_label, remember
from ..listeners.open_ranges.blocks import ENTERING, SUSPENDS, GeneratorCall, by_frame, leave
from ..listeners.open_ranges.calls import Call, innermost
from ..listeners.open_ranges.emitter import Emitter, Events
from ..listeners.open_ranges.registry import registry
from .choice import IMPLEMENTATION
from .decorating import decorate
from .null_class import NOTHING, null_range
from .signatures import makes_a_range

_getframe = sys._getframe


class LiveRange(RangeObject):
    """The context manager and decorator that ``NVTXRangeDecorator`` returns while ranges are on.

    In eager code, entering it opens a ``Call`` if any listener is active. While Dynamo traces, it hands over
    to the compiler integration instead. It keeps no per-call state, so one object can be reused, nested in
    itself and shared between threads.
    """

    __slots__ = ()

    @never_compiled
    def __init__(self, emitter: Emitter, resumed: Resumed | None = None) -> None:
        self.emitter, self.resumed = emitter, resumed

    @property
    def label(self) -> Label:
        return self.emitter.label

    @property
    def events(self) -> Events:
        return self.emitter.events

    @never_compiled
    def __enter__(self, depth: int = 1) -> None:
        """Open the range. ``depth`` is how many frames up the ``with`` is; wrappers of this one pass 2."""
        if is_dynamo_compiling():
            hand_off_live("enter", self, (), {})
        elif self.resumed is not None and self.resumed.enter():
            return
        elif registry.wants_calls or profiler_flags[PROFILING]:
            caller = _getframe(depth)
            code = caller.f_code
            if code.co_flags & SUSPENDS or code.co_name in ENTERING:
                call: Call = GeneratorCall(self.emitter, caller)
            else:
                call = Call(self.emitter)
            call.entered_as = self.emitter
            call.open()

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object, depth: int = 1) -> None:
        if is_dynamo_compiling():
            hand_off_live("exit", self, (), {})
            return
        if self.resumed is not None and self.resumed.leave(kind is not None):
            return
        call = innermost()
        # Outside generators and coroutines, the call is nearly always the innermost one.
        if (
            type(call) is Call
            and call.entered_as is self.emitter
            and call.is_open
            and kind is None
            and not (by_frame and _getframe(depth).f_code.co_flags & SUSPENDS)
        ):
            call.close()
        else:
            leave(self.emitter, depth + 1, kind)

    @never_compiled
    def __call__(self, function: Any = NOTHING) -> Any:
        if function is NOTHING:  # Dynamo recreates a context this way after a graph break
            return self
        if is_dynamo_compiling():
            return function
        return call_without_dynamo(decorate, function, self.label, range_for_key)

    def __repr__(self) -> str:
        return f"NVTXRangeDecorator({self.label.name!r})"


_by_name: dict[str, LiveRange] = {}
_by_arguments: dict[object, LiveRange] = {}
_by_key: dict[str, LiveRange] = {}


@entry_point
@makes_a_range
def NVTXRangeDecorator(_: object, /, msg: object = None, *args: object, **kwargs: object) -> Any:
    """Create an NVTX range that never changes what the compiler does. Ranges are on in this process."""
    if is_dynamo_compiling():
        return hand_off_live("range", msg, args, kwargs, LiveRange)
    if type(msg) is not str:
        if is_decoratable(msg, _getframe().f_back):
            return msg if type(msg) is LiveRange else call_without_dynamo(resolve, None, args, kwargs)(msg)
        return call_without_dynamo(resolve, msg, args, kwargs)
    if not (args or kwargs):
        return _by_name.get(msg) or call_without_dynamo(resolve, msg, args, kwargs)
    # Cache only str and int arguments. Other values can be equal but format differently (1 and True), or can
    # change between calls.
    key: object = msg
    for value in args:
        if type(value) is not str and type(value) is not int:
            return call_without_dynamo(resolve, msg, args, kwargs)
        key = key, value
    for keyword in kwargs:  # this is faster than `items()`
        value = kwargs[keyword]
        if type(value) is not str and type(value) is not int:
            return call_without_dynamo(resolve, msg, args, kwargs)
        key = key, keyword, value
    if captures.in_progress:  # a captured CUDA graph uses the unformatted name
        return call_without_dynamo(resolve, msg, args, kwargs)
    return _by_arguments.get(key) or call_without_dynamo(_resolve_and_remember, key, msg, args, kwargs)


def resolve(msg: object, args: tuple[object, ...], kwargs: dict[str, object]) -> LiveRange:
    """Build the range for the user's arguments, and cache it if they are just a name."""
    made = LiveRange(emitter_for_arguments(msg, args, kwargs))
    if type(msg) is str and not (args or kwargs) and len(msg) <= MAX_NAME_LENGTH:
        remember(_by_name, msg, made)
    return made


def _resolve_and_remember(
    key: object, msg: str, args: tuple[object, ...], kwargs: dict[str, object]
) -> LiveRange:
    made = resolve(msg, args, kwargs)
    texts = (value for value in (msg, *args, *kwargs.values()) if isinstance(value, str))
    # Payloads are data, so they rarely repeat.
    if made.label.payload is None and sum(map(len, texts)) <= MAX_NAME_LENGTH:
        remember(_by_arguments, key, made)
    return made


def range_for_label(label: Label) -> LiveRange:
    return LiveRange(emitter_for_label(label))


def emitter_of(msg: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Emitter:
    """Return the emitter for a marker function's arguments. ``msg`` may be an existing range."""
    return msg.emitter if type(msg) is LiveRange else emitter_for_arguments(msg, args, kwargs)


@never_compiled
def range_for_key(key: str) -> Any:
    """Return the range for a key from ``Label.to_key()``. Decorated functions use this on each call."""
    if IMPLEMENTATION != "live":  # a cloudpickled wrapper was loaded while ranges are off
        return null_range()
    if is_dynamo_compiling():
        return hand_off_live("key", key, (), {}, LiveRange)
    found = _by_key.get(key)
    if found is None:
        remember(_by_key, key, found := LiveRange(emitter_for_key(key)))
    return found
