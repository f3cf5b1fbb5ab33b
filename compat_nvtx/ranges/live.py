"""The real range."""

import contextlib
import inspect
import sys
from functools import partial
from types import FrameType
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler import activate as install
from ..compiler.backends import export as exporting
from ..compiler.dynamo.decoratable import is_decoratable
from ..compiler.dynamo.handoff import hand_off_live
from ..internals.frames import call_unseen, entry_point, never_compiled
from ..internals.tracers import EXPORTING, export_flags, is_capturing_cuda_graph, is_tracing
from ..labels import MAX_NAME_LENGTH, PLAIN_TYPES, Label, make_label
from ..listeners.nvtx import SILENT, events_for, profiler_attached, warn_if_silent
from ..settings import Settings
from .null_class import NullContextDecoratorCompat

# Ranges past this many still work, but are set up again on each use. Nothing is evicted, so that
# the name of a range inside a captured CUDA graph stays alive for the profiler.
MAX_CACHED_RANGES = 16384

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_CONTEXTMANAGER_ENTER = contextlib._GeneratorContextManager.__enter__.__code__
_getframe = sys._getframe


class LiveRange:
    """Holds no state for a push, so one object can be reused, nested in itself and shared by threads."""

    __slots__ = ("_spans", "events", "label", "piece_of", "pop", "push")

    def __init__(self, label: Label) -> None:
        self.label = label
        self.events: Any = events_for(label) if _emitting else SILENT
        if _timed:
            self.events = _timed.Timed(label.shown_name, self.events)
        self.push = self.events.push
        self.pop = self.events.pop
        self.piece_of: tuple[LiveRange, object] | None = None
        self._spans: dict[int, list[object]] = {}

    @never_compiled
    def as_piece(self, pieces: object) -> "LiveRange":
        """This range, but timing counts all its entries as the one call that ``pieces`` stands for."""
        if not _timed or self.piece_of:
            return self
        piece = LiveRange.__new__(LiveRange)
        piece.label, piece.events, piece.pop, piece._spans = self.label, self.events, self.pop, self._spans
        piece.push, piece.piece_of = partial(self.push, pieces), (self, pieces)
        return piece

    @never_compiled
    def __enter__(self) -> None:
        if is_dynamo_compiling():
            return
        if export_flags[EXPORTING]:
            exporting.enter(self.label)
        caller = _getframe(1)
        if caller.f_code.co_flags & _SUSPENDS and _may_interleave(caller):
            self._spans.setdefault(id(caller), []).append(span := self.events.start())
            if _timed:
                call_unseen(_timed.enclose, span, caller)
        else:
            push = self.push  # Python is slower at `self.push()` where that is no method
            push()

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if is_dynamo_compiling():
            return
        if export_flags[EXPORTING]:
            exporting.leave(self.label)
        if self._spans and (spans := self._spans.get(caller := id(_getframe(1)))):
            self.events.end(spans.pop())
            if not spans:
                del self._spans[caller]
        else:
            pop = self.pop
            pop()

    @never_compiled
    def __call__(self, function: Any = None) -> Any:
        if function is None:  # how Dynamo makes a context again after a graph break
            return self
        if is_dynamo_compiling():
            return function
        from .wrappers import wrap

        return call_unseen(wrap, function, self.label, range_for_key)

    def __reduce__(self) -> tuple[Any, ...]:
        from . import restore_range

        return restore_range, tuple(self.label.portable())

    def __repr__(self) -> str:
        return f"NVTXRangeDecorator({self.label.name!r})"


@never_compiled
def _may_interleave(frame: FrameType) -> bool:
    """Other code runs while a generator or coroutine is suspended, and a push would adopt its ranges.

    For a ``@contextmanager`` that is the very purpose.
    """
    return frame.f_back is None or frame.f_back.f_code is not _CONTEXTMANAGER_ENTER


_by_name: dict[str, LiveRange] = {}
_by_label: dict[Label, LiveRange] = {}
_by_key: dict[str, LiveRange] = {}
_captured: list[LiveRange] = []
_active = False
_emitting = True
_timed: Any = None
"""The module that times ranges, if timing is on."""


@entry_point
def NVTXRangeDecorator(_: object, /, msg: object = None, *args: object, **kwargs: object) -> Any:
    """An NVTX range, as a context manager or a decorator."""
    if is_dynamo_compiling():
        return hand_off_live("range", msg, args, kwargs)
    if type(msg) is str:
        if not (args or kwargs) and (found := _by_name.get(msg)):
            return found
    elif not (args or kwargs) and is_decoratable(msg) and type(msg) is not LiveRange:
        return range_for_label(Label(None))(msg)
    return call_unseen(resolve, msg, args, kwargs)


def resolve(msg: object, args: tuple[object, ...], kwargs: dict[str, object]) -> LiveRange:
    if type(msg) is LiveRange:
        return msg
    plain = PLAIN_TYPES.issuperset(map(type, (*args, *kwargs.values())))
    found = range_for_label(make_label(msg, args, kwargs, fill_in=plain or not is_tracing()))
    if type(msg) is str and not (args or kwargs) and len(msg) <= MAX_NAME_LENGTH:
        _remember(_by_name, msg, found)
    return found


@never_compiled
def look_up(keywords: tuple[str, ...], msg: object, *values: object) -> LiveRange:
    """For Dynamo's bytecode: the last of ``values`` belong to ``keywords``."""
    if not values and (found := _by_name.get(msg) if type(msg) is str else None):
        return found
    if type(msg) is LiveRange:
        return msg
    split = len(values) - len(keywords)
    return call_unseen(resolve, msg, values[:split], dict(zip(keywords, values[split:], strict=True)))


@never_compiled
def range_for_label(label: Label) -> LiveRange:
    # Payloads are data, so they rarely repeat.
    found = _by_label.get(label) if label.payload is None else None
    if found is None:
        found = call_unseen(LiveRange, label)
        cached = label.payload is None and _remember(_by_label, label, found)
        if not cached and call_unseen(is_capturing_cuda_graph):
            _captured.append(found)
    return found


@never_compiled
def range_for_key(key: str) -> Any:
    """The range for ``Label.to_key()``. Decorated functions and Dynamo's bytecode call this."""
    if is_dynamo_compiling():
        return hand_off_live("key", key, (), {})
    found = _by_key.get(key)
    if found is None:
        if not _active:  # cloudpickle brought a decorated function into a process where ranges are off
            return NullContextDecoratorCompat()
        found = range_for_label(call_unseen(Label.from_key, key))
        _remember(_by_key, key, found)
    return found


@never_compiled
def _remember(cache: dict[Any, LiveRange], key: object, found: LiveRange) -> bool:
    if len(cache) >= MAX_CACHED_RANGES:
        return False
    cache[key] = found
    return True


def activate(settings: Settings) -> None:
    global _active, _emitting, _timed
    _active = True
    # Timing alone need not pay for NVTX that nobody hears.
    _emitting = settings.enabled or profiler_attached()
    if settings.enabled:
        warn_if_silent()
    if settings.timing:
        from ..listeners import timed

        _timed = timed
        timed.activate(settings.steps)
    install.activate(LiveRange, range_for_label, timed=bool(settings.timing))
