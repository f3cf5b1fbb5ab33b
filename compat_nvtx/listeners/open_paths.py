"""The path of the ranges around the running code. It leads through coroutines, and into other threads."""

import contextvars
import dataclasses
import threading
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from ..internals import autograd
from ..internals.patches import Hook, around
from .stack import Entry, Several, thread, tracking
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


spans = _Spans()
passes: list[_Caller] = []
"""The backward passes that are running inside a range."""


def open_entries() -> list[Entry]:
    """Outermost first."""
    own = thread.stack.copy()
    for span in spans.open.get():
        if span.frame and span.frame.f_back:  # a suspended frame has no caller
            later = (index for index, entry in enumerate(own) if entry[4] >= span.entry[4])
            own.insert(next(later, len(own)), span.entry)
    return _inherited() + own


def _inherited() -> list[Entry]:
    if not lend_to_autograd.calls and autograd.is_in_a_backward_pass():
        lend_to_autograd.require_a_call()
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


@around(
    "torch.autograd.graph:_engine_run_backward",
    purpose="put what runs on autograd's threads inside the ranges around backward()",
    stage="backward",
    loss=autograd.THREADS_LOSS,
)
def lend_to_autograd(*_: object, **__: object) -> Hook:
    if tracking.on and (entries := open_entries()):
        passes.append(caller := _Caller(threading.get_ident(), _inherited(), entries))
        try:
            with autograd.for_its_threads(caller):
                yield
        finally:
            passes.pop()  # any one: only whether there are some matters
    return None
