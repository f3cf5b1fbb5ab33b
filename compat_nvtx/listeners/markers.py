"""The ranges that one call opens and another closes: those of ``range_push`` and ``range_start``."""

import contextlib
import itertools
import threading
from collections.abc import Iterator

from ..internals.frames import never_compiled
from .emitter import Emitter
from .open_paths import Span
from .stack import Call, Several, thread, tracking

# Past this many ranges that were started and never ended, the older half is ended.
MAX_STARTED_RANGES = 65536


class _Pushed(threading.local):
    @never_compiled
    def __init__(self) -> None:
        self.calls: list[Call] = []


pushed = _Pushed()
_started: dict[int, tuple[Emitter, Span]] = {}
_range_ids = itertools.count(1)


def push(emitter: Emitter) -> int:
    tracking.start()
    for owner, *_ in thread.stack:
        if isinstance(owner, Several):
            owner.expect_ranges_left_open()
    call, calls = Call(emitter), pushed.calls
    call.open()
    calls += (call,)
    return len(calls) - 1


def pop() -> int:
    calls = pushed.calls
    if calls:
        calls[-1].emitter.close(calls[-1])
        del calls[-1]
    return len(calls)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Close the last pushed range for a while. It stays one call."""
    call = pushed.calls.pop() if pushed.calls else None
    if call is not None:
        call.emitter.close(call)
    try:
        yield
    finally:
        if call is not None:
            call.open()
            pushed.calls.append(call)


def pop_in(domain: object) -> None:
    """Each domain of NVTX has a stack of its own."""
    for call in reversed(pushed.calls):
        if call.emitter.label.domain == domain:
            call.emitter.close(call)
            return pushed.calls.remove(call)


def start(emitter: Emitter) -> int:
    if len(_started) >= MAX_STARTED_RANGES:
        for oldest in list(_started)[: MAX_STARTED_RANGES // 2]:
            end(oldest)
    range_id = next(_range_ids)
    _started[range_id] = (emitter, emitter.start())
    return range_id


@never_compiled
def end(range_id: object) -> None:
    if type(range_id) is int and (started := _started.pop(range_id, None)):
        emitter, handle = started
        emitter.end(handle)
