"""``range_push`` and its relatives while ranges are on. They take the arguments of ``NVTXRangeDecorator``."""

import itertools
import threading

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.handoff import hand_off_live
from ..internals.frames import call_unseen, entry_point, never_compiled
from .live import LiveRange, resolve

# Past this many ranges that were started and never ended, the older half is ended.
MAX_STARTED_RANGES = 65536


class _Pushed(threading.local):
    @never_compiled
    def __init__(self) -> None:
        self.ranges: list[LiveRange] = []


_pushed = _Pushed()
_started: dict[int, tuple[LiveRange, object]] = {}
_range_ids = itertools.count(1)


@entry_point
def range_push(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    """Open a range on this thread. Returns how many pushed ranges it is nested in; 0 in compiled code."""
    if is_dynamo_compiling():
        hand_off_live("push", msg, args, kwargs)
        return 0
    opened = call_unseen(resolve, msg, args, kwargs).as_piece({})  # compiled code may continue it
    opened.push()
    _pushed.ranges.append(opened)
    return len(_pushed.ranges) - 1


@entry_point
def range_pop(_: object, /) -> int:
    """Close the last range of ``range_push``; with none open, do nothing. Returns that range's depth."""
    if is_dynamo_compiling():
        hand_off_live("pop", None, (), {})
        return 0
    pop_pushed()
    return len(_pushed.ranges)


@never_compiled
def pop_pushed() -> LiveRange | None:
    if not _pushed.ranges:
        return None
    closed = _pushed.ranges.pop()
    closed.pop()
    return closed


@entry_point
def range_start(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    """Start a range that may overlap others and end on another thread. Returns its id."""
    if is_dynamo_compiling():
        return 0
    if len(_started) >= MAX_STARTED_RANGES:
        for oldest in list(_started)[: MAX_STARTED_RANGES // 2]:
            range_end(oldest)
    opened = call_unseen(resolve, msg, args, kwargs)
    range_id = next(_range_ids)
    _started[range_id] = (opened, opened.events.start())
    return range_id


@entry_point
def range_end(_: object, /, range_id: int) -> None:
    """End a range of ``range_start``. An unknown id is ignored."""
    if is_dynamo_compiling():
        hand_off_live("end", range_id, (), {})
    elif type(range_id) is int and (started := _started.pop(range_id, None)):
        opened, handle = started
        opened.events.end(handle)


@entry_point
def mark(_: object, /, msg: object = None, *args: object, **kwargs: object) -> None:
    """Record an instant."""
    if not is_dynamo_compiling():
        call_unseen(resolve, msg, args, kwargs).events.mark()
