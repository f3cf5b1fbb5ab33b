"""Mark the start and end of each range in the current cost recording."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from itertools import starmap

from ....internals.flags import is_symbolic
from ....internals.skip_dynamo import call_without_dynamo
from ....listeners.open_ranges.calls import Call
from ....listeners.open_ranges.registry import Listener
from ....listeners.open_ranges.runs import Run
from ...ops.marks import Closed, Opened
from ..session import sessions
from ..totals.sums import Totals


def totals_of(call: Call) -> Totals:
    """Return the totals of a call that is about to open."""
    tree = sessions.current.tree
    return tree.child(tree.innermost(), call.emitter.title)


def totals_of_run(run: Run) -> list[Totals]:
    """Return the totals of each range in a run of compiled code that is about to begin."""
    session = sessions.current
    return session.stamps.layout(run.script, session.tree.innermost()).totals


def call_of(run: Run, number: int) -> Hashable:
    """Return the key shared by all pieces of one range call, including its pieces in other runs."""
    if run.frame is None:
        return run.order, number
    return run.frame.pieces(run.script.outline.instances[number], run.backward_pass)


class RangeMarker(Listener):
    """This listener marks range boundaries. It skips spans, which overlap and so cannot own kernels."""

    def is_listening(self, is_timed: bool) -> bool:
        return is_timed

    def open(self, call: Call) -> None:
        if (recording := sessions.recording) and recording.is_marking and not call.is_span:
            totals = totals_of(call)
            if totals.title.kind.role == "shape" and not (call.pieces and call.pieces.numbers):
                recording.note_input(totals.title.name)
            recording.mark(
                Opened(call.order, totals.path, totals.awaits_first_call and not totals.calls_begun)
            )

    def close(self, call: Call) -> None:
        if recording := sessions.recording:
            recording.mark(Closed(call.order, call.pieces or call.order))

    def follow(self, run: Run) -> Iterator[object] | None:
        if (recording := sessions.recording) is None or not recording.is_marking or is_symbolic():
            return None
        totals = totals_of_run(run)
        are_first, opened = [not each.is_past_its_first_call() for each in totals], list[int]()

        def move(closing: Sequence[int], opening: Sequence[int]) -> None:
            for _ in closing[: len(opened)]:
                recording.mark(Closed((run.order, number := opened.pop()), call_of(run, number)))
            for number in opening:
                opened.append(number)
                recording.mark(Opened((run.order, number), totals[number].path, are_first[number]))

        run.at_end.append(lambda: move(opened.copy(), ()))
        return starmap(functools.partial(call_without_dynamo, move), run.script.outline.moves)
