"""Put a range around each collective. Its launch and the wait for it count as one call."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from ....internals.flags import is_symbolic
from ....internals.patches import Hook
from ....internals.skip_dynamo import call_without_dynamo, never_compiled
from ....kinds import COLLECTIVE, Kind
from ....labels import Label
from ....listeners.open_ranges.calls import SplitCall
from ....listeners.open_ranges.registry import registry
from ....util.weak import WeakTable
from . import training
from .wrapping import in_range


class _Collective(NamedTuple):
    name: str
    pieces: SplitCall | None = None


class _CollectiveState(threading.local):
    is_in_one = False


_thread = _CollectiveState()
_awaited = WeakTable[object, _Collective]()


@never_compiled
def _in_its_range(collective: _Collective) -> Hook:
    label = call_without_dynamo(_label_of, collective.name)
    _thread.is_in_one = True
    try:
        return (yield from in_range(label, collective.pieces))
    finally:
        _thread.is_in_one = False


def _label_of(name: str) -> Label:
    return Label(COLLECTIVE + name, kind=Kind("collective"))


@never_compiled
def _has_no_row() -> bool:
    """Return whether to skip this call: it is being traced, or a mode or subclass has redispatched it."""
    return _thread.is_in_one or call_without_dynamo(is_symbolic)


def _new_collective(name: str) -> _Collective:
    return _Collective(name, SplitCall(registry.is_timing))


def _await(result: object, collective: _Collective) -> None:
    """Remember a collective under its result, so that a later wait for that result is charged to it."""
    for key in training.awaited_by(result):
        _awaited[key] = collective


def _take_awaited(work: object) -> _Collective:
    found = _Collective("wait")
    for key in training.awaited_by(work):
        found = _awaited.get(key) or found
        _awaited.discard(key)
    return found


def _hook_of(name: str) -> Callable[..., Hook]:
    def hook(*_: object, **__: object) -> Hook:
        if not _has_no_row():
            collective = call_without_dynamo(_new_collective, name)
            result = yield from _in_its_range(collective)
            call_without_dynamo(_await, result, collective)
        return None

    return hook


def _wait(work: object, *_: object, **__: object) -> Hook:
    if not _has_no_row():
        yield from _in_its_range(call_without_dynamo(_take_awaited, work))
    return None


def hooks() -> dict[str, Callable[..., Hook]]:
    return {target: _wait if name is None else _hook_of(name) for target, name in training.collectives()}
