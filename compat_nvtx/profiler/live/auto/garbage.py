"""Record Python's garbage collections, so their time moves from the interrupted ranges to its own row."""

import functools
import gc
import threading
from collections import deque
from collections.abc import Iterator
from time import perf_counter_ns
from typing import NamedTuple

from ....listeners.open_ranges.calls import Call, innermost
from ....util.signals import builtin_callback, results_of

_MAX_UNREAD = 10_000


class Collection(NamedTuple):
    began: int
    ended: int
    thread: int
    struck: Call | None
    """This is the innermost call that the collection interrupted."""


unread: deque[tuple[int, int, int, Call | None]] = deque(maxlen=_MAX_UNREAD)
"""This holds the fields of each collection that ``take`` has not yet returned."""


def take() -> Iterator[Collection]:
    while unread:
        yield Collection(*unread.popleft())


def watch() -> None:
    """Install a gc callback made only of builtins, so that no pending signal handler runs inside it."""
    starts = deque([0], maxlen=1)
    fields = zip(
        results_of(starts.pop),
        results_of(perf_counter_ns),
        results_of(threading.get_ident),
        results_of(innermost),
        strict=True,
    )
    note_start = map(starts.append, results_of(perf_counter_ns)).__next__
    note_stop = map(unread.append, fields).__next__

    class Phases:
        start = property(builtin_callback(note_start))
        stop = property(builtin_callback(note_stop))

    # gc passes the phase's name and a dict, which `getattr` takes for its default.
    gc.callbacks.append(functools.partial(getattr, Phases()))
