"""Match each ``__exit__`` to the call that ``__enter__`` opened, since range objects keep no such state."""

import contextlib
import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

from ...internals.skip_dynamo import never_compiled, without_dynamo
from .calls import Call, current, innermost, open_calls
from .emitter import Emitter

_GENERATES = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
SUSPENDS = _GENERATES | inspect.CO_COROUTINE
# A function with one of these names leaves its range open for its caller, as does a generator that these run.
ENTERING = frozenset({"__enter__", "__aenter__", "enter_context", "enter_async_context"})
_CONTEXT_MANAGERS = (
    contextlib._GeneratorContextManager.__enter__.__code__,
    contextlib._AsyncGeneratorContextManager.__aenter__.__code__,
)

by_frame: dict[object, list["GeneratorCall"]] = {}
"""Calls in generators and coroutines are looked up by frame, since those can resume or die in any context."""


class GeneratorCall(Call):
    """A call that may stay open while a generator or a coroutine is suspended."""

    @without_dynamo
    def __init__(self, emitter: Emitter, frame: FrameType) -> None:
        super().__init__(emitter)
        self._key = _key(emitter, frame) if frame.f_code.co_flags & SUSPENDS else None
        if self._key:
            by_frame.setdefault(self._key, []).append(self)
        while frame.f_back and (frame.f_code.co_name in ENTERING or frame.f_back.f_code in _CONTEXT_MANAGERS):
            frame = frame.f_back
        self.is_span = bool(frame.f_code.co_flags & SUSPENDS)
        self._generator = frame if frame.f_code.co_flags & _GENERATES else None

    def has_yielded(self) -> bool:
        frame = self._generator
        if frame is None or frame.f_back is not None:  # only a running frame has a caller
            return False
        code = frame.f_code
        return not code.co_flags & inspect.CO_ASYNC_GENERATOR or frame.f_lasti in _yields(code)

    def forget_frame(self) -> None:
        key, self._key, self._generator = self._key, None, None
        if key is not None:
            by_frame[key].remove(self)
            if not by_frame[key]:
                del by_frame[key]


def _key(emitter: Emitter, frame: FrameType) -> object:
    return emitter, id(frame), frame.f_code  # the frame itself could keep a lost task from being collected


@functools.lru_cache(256)
def _yields(code: CodeType) -> frozenset[int]:
    """Return the bytecode offsets at which an async generator pauses for a ``yield``.

    From Python 3.11, an ``await`` also uses YIELD_VALUE, but right after SEND.
    """
    return frozenset(
        offset
        for before, each in itertools.pairwise(dis.get_instructions(code))
        if each.opname == "YIELD_VALUE" and before.opname != "SEND"
        for offset in (each.offset, each.offset + 2)  # the second from Python 3.13
    )


@never_compiled
def leave(emitter: Emitter, depth: int, error: object) -> None:
    """Close the call of the ``with`` that is ``depth`` frames up. There is none if no listener was active.

    ``error`` is the type of the exception that ends the block, or None.
    """
    if innermost() is None and not (by_frame or current.thread.open or current.thread.parked):
        return
    call = take_entered(emitter, sys._getframe(depth) if by_frame else None)
    if call is not None and error is KeyboardInterrupt:
        call.abandon()
    elif call is not None:
        call.has_failed = error is not None
        call.close()


@without_dynamo
def take_entered(emitter: Emitter, caller: FrameType | None = None) -> Call | None:
    """Find and return the call that an ``__exit__`` ends.

    After a manual ``__enter__``, that call may belong to another context.
    """
    if caller is not None and (own := by_frame.get(_key(emitter, caller))):
        call: Call | None = own[-1]
    else:
        call = next((each for each in _candidates(caller) if each.entered_as is emitter), None)
    if isinstance(call, GeneratorCall):
        call.forget_frame()
    if call is not None:
        call.unpark()
    return call


def _candidates(caller: FrameType | None) -> Iterator[Call]:
    """Yield the calls that an ``__exit__`` could end, in order of preference."""
    yield from reversed(current.thread.parked)
    yield from open_calls()
    # A coroutine's own `with` is found by its frame, so the thread's other calls belong to other tasks.
    if caller is None or not caller.f_code.co_flags & SUSPENDS or caller.f_code.co_name == "__aexit__":
        yield from reversed(current.thread.open.copy())
