"""Convert the timestamps that compiled code takes at range boundaries into totals, in batches.

This is plain Python on purpose: torch's ops would be seen by the user's modes, tracers and profilers.
"""

import dataclasses
import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from ....listeners.device.tracks import EventTrack, StreamSegment
from ....listeners.open_ranges.calls import SplitCall
from ....listeners.open_ranges.runs import RunsFrame
from ....listeners.open_ranges.scripts import Piece, Script
from ..step_log import StepPart
from .sums import Reason, Totals
from .timeline import TimedCall, Timeline
from .tree import TotalsTree

# Counting a batch pauses the program for a few milliseconds. Fewer runs at a time would make each cost more.
_RUNS_PER_BATCH, _STAMPS_PER_BATCH, _MAX_STAMPS = 64, 4096, 32768
_MAX_LAYOUTS = 1024


class Layout:
    """This maps the ranges of one compiled script to their totals under one parent."""

    def __init__(self, script: Script, parent: Totals, tree: TotalsTree) -> None:
        self.script, self.is_new, self._tree = script, True, tree
        self.totals: list[Totals] = []
        for emitter, above in zip(script.emitters, script.outline.parents, strict=True):
            self.totals.append(tree.child(parent if above is None else self.totals[above], emitter.title))
        self.pieces: defaultdict[int, list[Piece]] = defaultdict(list)
        """This lists the pieces of each range."""
        for piece in script.outline.pieces:
            self.pieces[piece.range].append(piece)
        self.outermost = [
            each for each in script.outline.pieces if script.outline.parents[each.range] is None
        ]

    def skip_first_calls(self) -> None:
        if self.is_new:
            self.is_new = False
            for totals in self.totals:
                self._tree.skip_first_call(totals)


@dataclasses.dataclass(slots=True)
class Stamps:
    """These are the timestamps and context of one run of compiled code."""

    layout: Layout
    thread: int
    frame: RunsFrame | None
    backward_pass: int | None
    size: int
    host: list[int] = dataclasses.field(default_factory=list)
    track: EventTrack | None = None
    device: list[int] | None = None
    legs: tuple[StreamSegment, ...] = ()
    is_whole: bool = True
    is_measured: bool = False
    compilations: Sequence[tuple[int, int]] = ()
    pauses: Sequence[tuple[int, int]] = ()
    step_part: StepPart | None = None
    """This gets the time of the run's outermost ranges, unless another range of the step encloses them."""

    def log_outermost(self) -> None:
        if self.step_part is not None:
            for totals, duration in self.outermost_times(self.device or self.host):
                self.step_part.add_range(totals.path, duration)

    def outermost_times(self, stamps: list[int]) -> Iterator[tuple[Totals, int]]:
        for number, start, end in self.layout.outermost:
            if end < len(stamps):
                yield self.layout.totals[number], stamps[end] - stamps[start]

    def cut_short(self, now: int) -> None:
        self.is_whole = False
        self.host.append(now)
        if self.track is not None:
            self.track.mark()

    def reached(self) -> Iterator[Piece]:
        """Yield the pieces that began, truncated at the last timestamp if the run ended early."""
        last = min(len(self.host), len(self.device or self.host)) - 1
        pieces = self.layout.script.outline.pieces
        return (Piece(number, start, min(end, last)) for number, start, end in pieces if start < last)

    def within(self, times: Sequence[tuple[int, int]], start: int, end: int) -> int:
        """Return how much compilation or pause time falls between two boundaries."""
        return sum(ended - began for began, ended in times if self.host[start] <= ended <= self.host[end])

    def calls(self) -> Iterator[TimedCall]:
        script, host, device = self.layout.script, self.host, self.device
        for number, start, end in self.reached():
            on_device = None if device is None else device[end] - device[start]
            yield script.emitters[number].name, host[start], host[end], self.thread, on_device


class StampQueue:
    """This queues runs of compiled code, and adds their timestamps to the totals in batches."""

    def __init__(self, tree: TotalsTree, timeline: Timeline) -> None:
        self._tree, self._timeline = tree, timeline
        self._layouts: dict[tuple[Script, Totals], Layout] = {}
        self._waiting: deque[Stamps] = deque()
        self._stamps_waiting = 0

    def layout(self, script: Script, parent: Totals) -> Layout:
        if (layout := self._layouts.get((script, parent))) is None:
            if len(self._layouts) >= _MAX_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[script, parent] = Layout(script, parent, self._tree)
        return layout

    def forget_layouts(self) -> None:
        self._layouts.clear()

    def add(self, run: Stamps) -> None:
        run.log_outermost()
        if run.frame is not None and run.frame.is_continued():  # other pieces are counted when they end
            with self._tree.lock:
                self._add_one_by_one(run)
                self._timeline.add_runs([run])
            return
        waiting = self._stamps_waiting
        if waiting >= _MAX_STAMPS or (waiting >= _STAMPS_PER_BATCH and len(self._waiting) >= _RUNS_PER_BATCH):
            self.count()
        self._waiting.append(run)
        self._stamps_waiting += len(run.host)
        if run.layout.is_new:  # so that a later call of its paths is not taken for their first
            run.layout.is_new = False
            self.count()

    def count(self) -> None:
        with self._tree.lock:
            self._stamps_waiting = 0
            runs = [self._waiting.popleft() for _ in range(len(self._waiting)) if self._waiting]
            alike = defaultdict(list)
            for run in runs:
                if (
                    run.is_whole
                    and not (run.compilations or run.pauses or run.is_measured)
                    and (run.frame is None or run.frame.is_one_run())
                ):
                    alike[run.layout, run.legs].append(run)
                    run.frame = None
                else:
                    self._add_one_by_one(run)
            for (layout, _), together in alike.items():
                self._add_together(layout, together)
            self._timeline.add_runs([*runs])

    def _add_together(self, layout: Layout, runs: list[Stamps]) -> None:
        on_host = _durations(layout, [run.host for run in runs])
        on_device = runs[0].device and _durations(layout, [run.device or [] for run in runs])
        for totals, each in (on_device or on_host).items():
            self._tree.add_many(totals, each, host=sum(on_host[totals]) if on_device else None)
        if on_device:
            sums = list(map(sum, zip(*(run.device or [] for run in runs), strict=True)))
            self._add_streams(runs[0], layout.script.outline.pieces, sums)

    def _add_streams(self, run: Stamps, pieces: Iterable[Piece], stamps: list[int]) -> None:
        for (number, start, end), leg in itertools.product(pieces, run.legs):
            if (first := max(start, leg.start)) < (last := min(end, leg.end)):
                self._tree.add_on_streams(
                    run.layout.totals[number], leg.streams, stamps[last] - stamps[first]
                )

    def _add_one_by_one(self, run: Stamps) -> None:
        layout, stamps = run.layout, run.device or run.host
        own: defaultdict[int, SplitCall] = defaultdict(lambda: SplitCall(is_timed=True))
        for number, start, end in run.reached():
            instance = layout.script.outline.instances[number]
            on_host = run.host[end] - run.host[start] - run.within(run.pauses, start, end)
            compiling = run.within(run.compilations, start, end)
            reason = Reason.COMPILED if compiling else None
            self._tree.add(
                layout.totals[number],
                duration=on_host if run.device is None else stamps[end] - stamps[start],
                reason=Reason.MEASURED if run.is_measured else reason,
                compiling=compiling,
                pieces=own[number] if run.frame is None else run.frame.pieces(instance, run.backward_pass),
                host=None if run.device is None else on_host,
            )
        self._add_streams(run, run.reached(), stamps)
        run.frame = None


def _durations(layout: Layout, rows: list[list[int]]) -> dict[Totals, list[int]]:
    columns: list[Sequence[int]] = list(zip(*rows, strict=True))
    durations: defaultdict[Totals, list[int]] = defaultdict(list)
    for (number, start, end), *later in layout.pieces.values():
        found = map(operator.sub, columns[end], columns[start])
        for _, start, end in later:
            found = map(operator.add, found, map(operator.sub, columns[end], columns[start]))
        durations[layout.totals[number]] += found
    return durations
