"""The real range.

Stored pickles name ``LiveRange``, ``resolve``, ``range_for_label`` and ``range_for_key``, so they stay here.
"""

import contextlib
import inspect
import sys
from types import FrameType
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.decoratable import is_decoratable
from ..compiler.dynamo.handoff import hand_off_live
from ..internals.frames import call_unseen, entry_point, never_compiled
from ..labels import MAX_NAME_LENGTH, Label
from ..listeners.emitter import Emitter
from ..listeners.emitters import emitter_for_arguments, emitter_for_key, emitter_for_label, remember
from ..listeners.nvtx import Events
from ..listeners.resumed import RangeObject, Resumed
from ..listeners.stack import close_abandoned_in, thread, tracking
from .choice import IMPLEMENTATION
from .decorating import decorate
from .null_class import NOTHING, null_range
from .signatures import makes_a_range

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_CONTEXTMANAGER_ENTER = contextlib._GeneratorContextManager.__enter__.__code__
_getframe = sys._getframe


class LiveRange(RangeObject):
    """Holds no state for a push, so one object can be reused, nested in itself and shared by threads."""

    __slots__ = ("_pop", "_push", "_spans")

    @never_compiled
    def __init__(self, emitter: Emitter, resumed: Resumed | None = None) -> None:
        self.emitter, self.resumed, self._push, self._pop = emitter, resumed, emitter.push, emitter.pop
        self._spans: dict[int, list[object]] = {}

    @property
    def label(self) -> Label:
        return self.emitter.label

    @property
    def events(self) -> Events:
        return self.emitter.events

    @never_compiled
    def __enter__(self) -> None:
        if is_dynamo_compiling():
            hand_off_live("enter", self, (), {})
            return
        caller = _getframe(1)
        if caller.f_code.co_flags & _SUSPENDS and _may_interleave(caller):
            thread.bypassed += 1
            self._spans.setdefault(id(caller), []).append(self.emitter.start(caller))
        elif not tracking.on:
            push = self._push  # Python is slower at `self._push()` where that is no method
            try:
                push()
            except BaseException:  # Ctrl-C, as the call returned
                self._pop()
                raise
        elif self.resumed is None:
            emitter = self.emitter
            emitter.open(emitter)
        else:
            call_unseen(self.resumed.enter)

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if is_dynamo_compiling():
            hand_off_live("exit", self, (), {})
        elif self._spans and (spans := self._spans.get(caller := id(_getframe(1)))):
            self.emitter.end(spans.pop())
            if not spans:
                del self._spans[caller]
        elif not tracking.on:
            pop = self._pop
            pop()
        elif self.resumed is None:
            emitter = self.emitter
            if kind is KeyboardInterrupt:
                call_unseen(close_abandoned_in, emitter)
            emitter.close(emitter)
        else:
            call_unseen(self.resumed.exit, kind is not None)

    @never_compiled
    def __call__(self, function: Any = NOTHING) -> Any:
        if function is NOTHING:  # how Dynamo makes a context again after a graph break
            return self
        if is_dynamo_compiling():
            return function
        return call_unseen(decorate, function, self.label, range_for_key)

    def __repr__(self) -> str:
        return f"NVTXRangeDecorator({self.label.name!r})"


@never_compiled
def _may_interleave(frame: FrameType) -> bool:
    """Other code runs while a generator or coroutine is suspended, and a push would adopt its ranges.

    For a ``@contextmanager`` that is the very purpose.
    """
    return frame.f_back is None or frame.f_back.f_code is not _CONTEXTMANAGER_ENTER


_by_name: dict[str, LiveRange] = {}
_by_key: dict[str, LiveRange] = {}


@entry_point
@makes_a_range
def NVTXRangeDecorator(_: object, /, msg: object = None, *args: object, **kwargs: object) -> Any:
    """An NVTX range that never changes what the compiler does. Ranges are on in this process."""
    if is_dynamo_compiling():
        return hand_off_live("range", msg, args, kwargs, LiveRange)
    if type(msg) is str:
        if not (args or kwargs) and (found := _by_name.get(msg)):
            return found
    elif is_decoratable(msg, _getframe().f_back):
        return msg if type(msg) is LiveRange else call_unseen(resolve, None, args, kwargs)(msg)
    return call_unseen(resolve, msg, args, kwargs)


def resolve(msg: object, args: tuple[object, ...], kwargs: dict[str, object]) -> LiveRange:
    made = LiveRange(emitter_for_arguments(msg, args, kwargs))
    if type(msg) is str and not (args or kwargs) and len(msg) <= MAX_NAME_LENGTH:
        remember(_by_name, msg, made)
    return made


def range_for_label(label: Label) -> LiveRange:
    return LiveRange(emitter_for_label(label))


def emitter_of(msg: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Emitter:
    return msg.emitter if type(msg) is LiveRange else emitter_for_arguments(msg, args, kwargs)


@never_compiled
def range_for_key(key: str) -> Any:
    """The range for ``Label.to_key()``. Decorated functions call this."""
    if IMPLEMENTATION != "live":  # cloudpickle has brought one into a process where ranges are off
        return null_range()
    if is_dynamo_compiling():
        return hand_off_live("key", key, (), {}, LiveRange)
    found = _by_key.get(key)
    if found is None:
        remember(_by_key, key, found := LiveRange(emitter_for_key(key)))
    return found
