"""A signal's handler can raise in any Python code of the main thread, and so in ours.

That exception is the program's. No fallback of ours may catch it, and no callback of ours may lose it.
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

_SECONDS_OF_PATIENCE = 10
_FATAL_BY_DEFAULT = ("SIGTERM", "SIGHUP")
_NO_END = object()


def reraise_from_handler(error: BaseException) -> None:
    """Raise ``error`` again if a signal's handler has raised it. Each broad ``except`` calls this first."""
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
    """A handler may have put another in its place. It was still given a number and the interrupted frame."""
    names, rest, _, variables = inspect.getargvalues(frame)
    arguments = [variables.get(name) for name in names]
    if rest is not None and type(variables.get(rest)) is tuple:
        arguments += variables[rest]
    return any(type(first) is int and second is caller for first, second in itertools.pairwise(arguments))


@contextlib.contextmanager
def ignoring(*kinds: type[Exception]) -> Iterator[None]:
    """As ``contextlib.suppress``, but for what a signal's handler raises."""
    try:
        yield
    except kinds as error:
        reraise_from_handler(error)


def results_of(builtin: Callable[[], Any]) -> Iterator[Any]:
    """Calls ``builtin`` for each item, without end, and runs no Python code."""
    return iter(builtin, _NO_END)


def builtin_callback(*builtins: Callable[[], object]) -> Callable[[object], object]:
    """A callback of one argument that calls the builtins in turn, and runs no Python code.

    Python drops whatever is raised in a callback of ``gc`` or ``weakref``, or in ``__del__``. A handler runs
    as soon as a Python function starts, before any ``try``. So only builtins are safe there.
    """
    return functools.partial(next, zip(*map(results_of, builtins), strict=True))


@contextlib.contextmanager
def postponed() -> Iterator[list[int]]:
    """Deliver the signals that could end the block only after it. Gives a list of those that have come.

    The block may be stuck, as at a full pipe. So a signal that comes again much later gets through.
    """
    arrived: list[int] = []
    first_arrival: dict[int, float] = {}
    handlers = _handlers_that_could_end_us()

    def note(number: int, _: object) -> None:
        if number not in first_arrival:
            first_arrival[number] = time.monotonic()
            arrived.append(number)
        elif time.monotonic() > first_arrival[number] + _SECONDS_OF_PATIENCE:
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
    if threading.current_thread() is not threading.main_thread():  # no other may set one, or runs one
        return {}
    found = {}
    for number in signal.Signals:
        handler = signal.getsignal(number)
        if callable(handler) or (handler == signal.SIG_DFL and number.name in _FATAL_BY_DEFAULT):
            found[int(number)] = handler
    return found
