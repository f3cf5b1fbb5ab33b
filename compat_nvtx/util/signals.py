"""Preserve the exceptions that the user's signal handlers raise.

A handler can raise inside any Python code on the main thread, including ours. That exception belongs to the
user's program, so our fallbacks must not catch it and our callbacks must not lose it.
"""

import contextlib
import functools
import inspect
import itertools
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

_MAX_DEFERRAL_SECONDS = 10
_FATAL_BY_DEFAULT = ("SIGTERM", "SIGHUP")
_NO_END = object()


def reraise_from_handler(error: BaseException) -> None:
    """Re-raise ``error`` if a signal handler raised it. Every broad ``except`` calls this first."""
    handlers = {id(_code_of(signal.getsignal(number))) for number in range(1, signal.NSIG)}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, frame in itertools.pairwise(frames):
        if id(frame.f_code) in handlers or _has_a_handlers_arguments(frame, caller):
            raise error


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if callable(handler) and not inspect.isroutine(handler):
        handler = type(handler).__call__
    return getattr(handler, "__code__", None)


def _has_a_handlers_arguments(frame: FrameType, caller: FrameType) -> bool:
    """Return whether the frame was passed an int and its caller's frame, as a signal handler is.

    This detects a handler that has since been replaced.
    """
    names, rest, _, variables = inspect.getargvalues(frame)
    arguments = [variables.get(name) for name in names]
    if rest is not None and type(variables.get(rest)) is tuple:
        arguments += variables[rest]
    return any(type(first) is int and second is caller for first, second in itertools.pairwise(arguments))


@contextlib.contextmanager
def ignoring(*kinds: type[Exception]) -> Iterator[None]:
    """Suppress exceptions like ``contextlib.suppress``, except those that a signal handler raised."""
    try:
        yield
    except kinds as error:
        reraise_from_handler(error)


def results_of(builtin: Callable[[], Any]) -> Iterator[Any]:
    """Return an endless iterator that calls ``builtin`` for each item and runs no Python code."""
    return iter(builtin, _NO_END)


def builtin_callback(*builtins: Callable[[], object]) -> Callable[[object], object]:
    """Return a one-argument callback that calls the builtins in order and runs no Python code.

    Python discards exceptions raised in ``gc`` and ``weakref`` callbacks and in ``__del__``. A signal handler
    can run as soon as a Python function starts, before any ``try``, so only builtins are safe there.
    """
    return functools.partial(next, zip(*map(results_of, builtins), strict=True))


@contextlib.contextmanager
def postponed() -> Iterator[list[int]]:
    """Defer the signals that could interrupt the block until it ends. Yield the list of those received.

    The block may hang, for example on a full pipe. So a signal that is repeated more than ten seconds after
    it first arrived is delivered immediately.
    """
    arrived: list[int] = []
    first_arrival: dict[int, float] = {}
    handlers = _handlers_that_could_end_us()

    def note(number: int, _: object) -> None:
        if number not in first_arrival:
            first_arrival[number] = time.monotonic()
            arrived.append(number)
        elif time.monotonic() > first_arrival[number] + _MAX_DEFERRAL_SECONDS:
            signal.signal(number, handlers[number])
            signal.raise_signal(number)

    try:
        for number in handlers:
            signal.signal(number, note)
        yield arrived
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in arrived:
            signal.raise_signal(number)


def _handlers_that_could_end_us() -> dict[int, Any]:
    if threading.current_thread() is not threading.main_thread():  # only the main thread handles signals
        return {}
    found = {}
    for number in signal.Signals:
        handler = signal.getsignal(number)
        if callable(handler) or (handler == signal.SIG_DFL and number.name in _FATAL_BY_DEFAULT):
            found[int(number)] = handler
    return found
