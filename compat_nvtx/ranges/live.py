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
from ..internals.autograd_graph import next_number
from ..internals.flags import PROFILING
from ..internals.frames import call_unseen, entry_point, never_compiled
from ..internals.profiler import profiler_flags
from ..labels import MAX_NAME_LENGTH, Label
from ..listeners import forward_log
from ..listeners.emitter import Emitter
from ..listeners.emitters import emitter_for_arguments, emitter_for_key, emitter_for_label, remember
from ..listeners.nvtx import Events
from ..listeners.open_paths import Span
from ..listeners.resumed import RangeObject, Resumed
from ..listeners.stack import Entry, close_abandoned_in, drop_from, thread, tracking
from .choice import IMPLEMENTATION
from .decorating import decorate
from .null_class import NOTHING, null_range
from .signatures import makes_a_range

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_CONTEXTMANAGER_ENTER = contextlib._GeneratorContextManager.__enter__.__code__
_getframe = sys._getframe


class LiveRange(RangeObject):
    """Holds no state for a push, so one object can be reused, nested in itself and shared by threads."""

    __slots__ = ("_in_generators",)

    @never_compiled
    def __init__(self, emitter: Emitter, resumed: Resumed | None = None) -> None:
        self.emitter, self.resumed = emitter, resumed
        self._in_generators: dict[int, list[Span | list[Entry]]] = {}

    @property
    def label(self) -> Label:
        return self.emitter.label

    @property
    def events(self) -> Events:
        return self.emitter.events

    @never_compiled
    def __enter__(self, depth: int = 1) -> None:
        """``depth`` leads to the frame of the ``with``, for a context manager in front of this one."""
        if is_dynamo_compiling():
            hand_off_live("enter", self, (), {})
            return
        if not (tracking.on or self.emitter.emits or profiler_flags[PROFILING]):
            return
        caller = _getframe(depth)
        if caller.f_code.co_flags & _SUSPENDS and call_unseen(self._enter_in_generator, caller):
            return
        if tracking.on:
            if self.resumed is None:
                emitter = self.emitter
                emitter.open(emitter)
            else:
                call_unseen(self.resumed.enter)
        elif profiler_flags[PROFILING]:
            call_unseen(tracking.start)
            self.emitter.open(self.emitter)
        else:
            push = self.emitter.push  # Python is slower at `emitter.push()` where that is no method
            numbers, number = thread.numbers, next_number()
            try:
                push()
            except BaseException:  # Ctrl-C, as the call returned
                self.emitter.pop()
                raise
            numbers += (number,)

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object, depth: int = 1) -> None:
        if is_dynamo_compiling():
            hand_off_live("exit", self, (), {})
        elif self._in_generators and self._exit_in_generator(id(_getframe(depth))):
            return
        elif not tracking.on:
            if self.emitter.emits:
                pop, numbers = self.emitter.pop, thread.numbers
                pop()
                if numbers and (number := numbers.pop()) != next_number():
                    call_unseen(forward_log.note, number, next_number(), self.emitter)
        elif self.resumed is None:
            emitter = self.emitter
            if kind is KeyboardInterrupt:
                call_unseen(close_abandoned_in, emitter)
            emitter.close(emitter)
        else:
            call_unseen(self.resumed.exit, kind is not None)

    def _enter_in_generator(self, frame: FrameType) -> bool:
        """Other code runs while a generator or coroutine is suspended, and a push would adopt its ranges.

        For a ``@contextmanager`` that is the very purpose. Returns whether the range is now open.
        """
        may_interleave = frame.f_back is None or frame.f_back.f_code is not _CONTEXTMANAGER_ENTER
        thread.bypassed += may_interleave
        began = self.emitter.start(frame) if may_interleave else thread.stack
        self._in_generators.setdefault(id(frame), []).append(began)
        return may_interleave

    @never_compiled
    def _exit_in_generator(self, frame: int) -> bool:
        if frame not in self._in_generators:
            return False
        began = self._in_generators[frame].pop()
        if not self._in_generators[frame]:
            del self._in_generators[frame]
        if isinstance(began, Span):
            self.emitter.end(began)
        elif began is not thread.stack:  # a server's pool has run the two halves of a context manager
            call_unseen(drop_from, began, self.emitter)
        return began is not thread.stack

    @never_compiled
    def __call__(self, function: Any = NOTHING) -> Any:
        if function is NOTHING:  # how Dynamo makes a context again after a graph break
            return self
        if is_dynamo_compiling():
            return function
        return call_unseen(decorate, function, self.label, range_for_key)

    def __repr__(self) -> str:
        return f"NVTXRangeDecorator({self.label.name!r})"


_by_name: dict[str, LiveRange] = {}
_by_key: dict[str, LiveRange] = {}


@entry_point
@makes_a_range
def NVTXRangeDecorator(_: object, /, msg: object = None, *args: object, **kwargs: object) -> Any:
    """An NVTX range that never changes what the compiler does. Ranges are on in this process."""
    if is_dynamo_compiling():
        return hand_off_live("range", msg, args, kwargs, LiveRange)
    if type(msg) is str:
        if not (args or kwargs):
            try:
                return _by_name[msg]
            except KeyError:
                pass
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
