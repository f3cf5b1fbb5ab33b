"""One run of a generated function while someone listens.

If that is NVTX alone, generated code makes the bound ``nvtx_calls`` itself. Otherwise each listener has an
iterator that does its work for the next boundary, and the code advances them all with one ``next`` of
``moves``. Those of NVTX and the CPU's clock are made of builtins, so that Ctrl-C cannot split a boundary.
"""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import compress, repeat, starmap
from typing import Any, Protocol

from ...internals.skip_dynamo import call_without_dynamo, never_compiled, without_dynamo
from ...labels import Label
from .calls import Call, SplitCall, suspend_inside
from .emitter import SILENT, Emitter
from .registry import NOBODY, ActiveListeners, Listener
from .scripts import Script

_call = getattr(operator, "call", None) or operator.methodcaller("__call__")  # the former from Python 3.11
_NO_RANGE = Emitter(Label(None), SILENT)


class RunsFrame(Protocol):
    """The compiled frame that a run belongs to. It knows which calls of ranges reach beyond one run."""

    def is_continued(self) -> bool:
        """Whether some of its calls began before the frame, or go on after it."""

    def is_one_run(self) -> bool:
        """Whether the frame is over, and ran one generated function."""

    def pieces(self, instance: Hashable, backward_pass: int | None) -> SplitCall: ...


class Run(Call):
    """Stands in the chain of open calls for all the ranges that the generated function has open."""

    moves: Iterator[object]
    origin: Any
    """What the compiler made its script from, for the subgraphs that it calls."""

    @without_dynamo
    def __init__(
        self,
        script: Script,
        listeners: Sequence[Listener],
        frame: RunsFrame | None,
        backward_pass: int | None,
    ) -> None:
        super().__init__(_NO_RANGE)
        self.script, self.frame, self.backward_pass = script, frame, backward_pass
        self.at_end: list[Callable[[], object]] = []
        """What listeners want called when it ends or is abandoned. After Ctrl-C, one may be called twice."""
        self.nvtx_calls: Sequence[Callable[[], object]] = ()
        self.pauses: list[tuple[int, int]] = []
        self.made = 0
        """How many of the ``nvtx_calls`` have begun."""
        outline = script.outline
        self._left = iter(range(len(outline.moves)))
        self.open()
        followers = [moves for each in listeners if outline.pieces and (moves := each.follow(self))]
        if script.nvtx_calls and outline.fits and not followers:
            self.nvtx_calls = script.nvtx_calls
        elif script.nvtx_calls:
            followers.insert(0, compress(map(_call, script.nvtx_calls), outline.ends_boundary))
        self.moves = zip(self._left, *followers, strict=False)

    @never_compiled
    def open(self, active: ActiveListeners | None = None) -> None:
        if not self.is_open:
            Call.open(self, NOBODY)  # the listeners follow its boundaries instead

    def suspend(self) -> None:
        """A run has no pieces. If a kernel closes a call around it, the run stays open."""

    def note_pause(self, began: int, ended: int) -> None:
        """Which of its ranges that was in shows only from the times of its boundaries."""
        self.pauses.append((began, ended))

    def last_boundary(self) -> int:
        outline = self.script.outline
        if self.nvtx_calls:
            return outline.boundary_of_call[self.made - 1]
        return len(outline.moves) - operator.length_hint(self._left) - 1

    def ranges(self) -> list[tuple[Hashable, Emitter]]:
        outline = self.script.outline
        if self.nvtx_calls:
            numbers = outline.open_after_call[self.made]
        else:
            numbers = outline.open_after[~operator.length_hint(self._left)]
        return [((self, number), self.script.emitters[number]) for number in numbers]

    def as_calls(self, listener: Listener) -> Iterator[None]:
        """Tell ``listener`` of each piece as of an eager call's."""
        outline, opened, own = self.script.outline, list[Call](), dict[int, SplitCall]()

        def close(count: int) -> None:
            while count and opened:
                listener.close(opened[-1])
                del opened[-1]
                count -= 1

        def move(closing: Sequence[int], opening: Sequence[int]) -> None:
            close(len(closing))
            for number in opening:
                if self.frame is None:
                    pieces = own.setdefault(number, SplitCall(self.is_timed))
                else:
                    pieces = self.frame.pieces(outline.instances[number], None)
                opened.append(Call(self.script.emitters[number], pieces))
                listener.open(opened[-1])

        self.at_end.append(partial(close, len(outline.instances)))
        return starmap(partial(call_without_dynamo, move), outline.moves)

    def expect_ranges_left_open(self) -> None:
        """A kernel pushes a range, which may outlast it. Each later boundary must get underneath that."""
        if self.nvtx_calls and self.nvtx_calls is self.script.nvtx_calls:
            self.nvtx_calls = [partial(self._under_others, call) for call in self.nvtx_calls]
        elif not self.nvtx_calls and type(self.moves) is zip:
            self.moves = starmap(self._under_others, repeat((self.moves.__next__,)))

    @without_dynamo
    def _under_others(self, action: Callable[[], object]) -> None:
        inside = suspend_inside(self)
        action()
        for call in inside:
            call.open()

    @never_compiled
    def advance(self) -> None:
        """Pass a boundary, for code that cannot make the ``nvtx_calls`` itself."""
        if not self.nvtx_calls:
            next(self.moves)
        while self.nvtx_calls:
            self.made += 1
            self.nvtx_calls[self.made - 1]()
            if self.script.outline.ends_boundary[self.made - 1]:
                break

    @never_compiled
    def finish(self) -> None:
        self.advance()
        self._end()

    @without_dynamo
    def abandon(self) -> None:
        self.has_failed = True
        self._close_skipped_exits()
        self._end()

    @without_dynamo
    def _end(self) -> None:
        while self.at_end:
            self.at_end[-1]()
            del self.at_end[-1]
        self.close()
        self.moves, self.nvtx_calls = self._left, ()  # they may refer to this run
