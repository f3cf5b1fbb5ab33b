"""Report the ranges of one run of a compiler-generated function to the listeners.

A boundary is a point in the generated code where ranges open or close. If only NVTX is listening, the code
calls the pre-bound ``nvtx_calls`` directly. Otherwise each listener supplies an iterator that handles the
next boundary, and the code advances them all with one ``next(moves)``. The iterators for NVTX and the CPU
clock consist of builtins, so that Ctrl-C cannot interrupt a boundary halfway.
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
    """The compiled frame that a run belongs to. It tracks the range calls that span several runs."""

    def is_continued(self) -> bool:
        """Return whether some of its calls began before the frame or continue after it."""

    def crosses_a_break(self, instance: Hashable) -> bool:
        """Return whether this one call began before the frame or continues after it."""

    def is_one_run(self) -> bool:
        """Return whether the frame has finished after running just one generated function."""

    def pieces(self, instance: Hashable, backward_pass: int | None) -> SplitCall: ...


class Run(Call):
    """One execution of a compiler-generated function that contains ranges.

    It takes a single place in the chain of open calls, and represents all the ranges that the function has
    open. The generated code advances it at each boundary of its ``Script``.
    """

    moves: Iterator[object]
    origin: Any
    """This is what the compiler built the script from. The subgraphs that the function calls use it."""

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
        """Listeners add callbacks here for when the run ends or fails. After Ctrl-C, one may run twice."""
        self.nvtx_calls: Sequence[Callable[[], object]] = ()
        self.pauses: list[tuple[int, int]] = []
        self.made = 0
        """This counts the ``nvtx_calls`` that have started."""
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
        """Do nothing. A run stays open even if a kernel closes a call around it."""

    def note_pause(self, began: int, ended: int) -> None:
        """Record a pause. It is attributed to a range later, from the timestamps of the boundaries."""
        self.pauses.append((began, ended))

    def last_boundary(self) -> int:
        """Return the index of the boundary that was passed last."""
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
        """Return an iterator that reports each boundary to ``listener`` as eager opens and closes."""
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
        """Prepare for a kernel that pushes a range and may leave it open.

        Each later boundary then suspends that range, and reopens it afterwards.
        """
        if self.nvtx_calls and self.nvtx_calls is self.script.nvtx_calls:
            self.nvtx_calls = [partial(self._with_inner_calls_suspended, call) for call in self.nvtx_calls]
        elif not self.nvtx_calls and type(self.moves) is zip:
            self.moves = starmap(self._with_inner_calls_suspended, repeat((self.moves.__next__,)))

    @without_dynamo
    def _with_inner_calls_suspended(self, action: Callable[[], object]) -> None:
        inside = suspend_inside(self)
        action()
        for call in inside:
            call.open()

    @never_compiled
    def advance(self) -> None:
        """Pass one boundary, on behalf of code that cannot make the ``nvtx_calls`` itself."""
        if not self.nvtx_calls:
            next(self.moves)
        while self.nvtx_calls:
            self.made += 1
            self.nvtx_calls[self.made - 1]()
            if self.script.outline.ends_boundary[self.made - 1]:
                break

    @never_compiled
    def finish(self) -> None:
        """Pass the final boundary and close the run."""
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
