"""The path of the ranges around the running code. It leads through coroutines, and into other threads."""

import contextlib
import contextvars
import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from ..internals import autograd
from .stack import Entry, Several, thread
from .totals import Path, Totals
from .tree import Tree


@dataclasses.dataclass(slots=True)
class Span:
    """A call that may overlap others."""

    entry: Entry
    handle: object
    frame: FrameType | None
    """The generator or coroutine that it is in. It encloses other ranges only while that runs."""


class _Spans:
    __slots__ = ("latest", "open")

    def __init__(self) -> None:
        self.open: contextvars.ContextVar[tuple[Span, ...]] = contextvars.ContextVar("spans", default=())
        self.latest = 0
        """When the last began. An idle entry reads no clock, and is ordered among the spans by this."""


class _Caller(NamedTuple):
    """The thread that has started a backward pass."""

    thread: int
    inherited: list[Entry]
    """What it has from an outer pass in turn."""
    around: list[Entry]
    backward: object


spans = _Spans()
passes: list[_Caller] = []
"""The backward passes that are running, if any could have a range."""
checks: list[Callable[[], None]] = []
"""What to call on finding a pass that is not among them."""


def open_entries() -> list[Entry]:
    """Outermost first."""
    own = thread.stack.copy()
    for span in spans.open.get():
        if span.frame and span.frame.f_back:  # a suspended frame has no caller
            later = (index for index, entry in enumerate(own) if entry[4] >= span.entry[4])
            own.insert(next(later, len(own)), span.entry)
    return _inherited() + own


def _inherited() -> list[Entry]:
    if not passes and checks and autograd.is_in_a_backward_pass():
        checks[0]()
    caller: _Caller | None = autograd.given_to_this_thread() if passes else None
    if caller is None:
        return []
    return caller.inherited if caller.thread == threading.get_ident() else caller.around


def names_of(entries: Iterable[Entry]) -> Path:
    names: list[str] = []
    for _, emitter, *_ in entries:
        names += (
            (each.name for _, each in emitter.open_ranges())
            if isinstance(emitter, Several)
            else [emitter.name]
        )
    return tuple(names)


def innermost(tree: Tree) -> Totals:
    """The totals of the open path, although its ranges may predate the timing."""
    entries = open_entries()
    known = len(entries)
    while known and entries[known - 1][3] is None:
        known -= 1
    return tree.descend(entries[known - 1][3] if known else tree.root, names_of(entries[known:]))


def current_pass() -> Any:
    """The eager backward pass that this code runs in, if that has ranges."""
    caller: _Caller | None = autograd.given_to_this_thread() if passes else None
    return caller and caller.backward


@contextlib.contextmanager
def lent_to_autograd(backward: object) -> Iterator[None]:
    passes.append(caller := _Caller(threading.get_ident(), _inherited(), open_entries(), backward))
    try:
        with autograd.for_its_threads(caller):
            yield
    finally:
        passes.pop()  # any one: only whether there are some matters
