"""Walk a trace's threads in time order, and attribute their ops and kernels to the enclosing ranges."""

import dataclasses
import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, pairwise, repeat
from typing import NamedTuple, cast

from ...kinds import MAX_DEPTH, MAX_PATHS, Phase, RangePath, suffix_of
from ..ops.ledger import CostLedger
from ..ops.levels import Levels
from ..ops.marks import At, Closed, Opened
from ..ops.op_events import Edge, Item, Launch, NodeId, Op, nested, with_backward_threads
from ..ops.reader import NODE, EdgePassed, Event, InNode, MadeNode, OpRan, Reader, UnattributedKernel
from ..record.costs import Source
from .model import Thread, Trace
from .spans import Span


@dataclasses.dataclass(eq=False)
class TracedCall:
    """One call of a range in a trace. A backward call has a piece for each of its autograd nodes."""

    path: RangePath
    phase: Phase
    on_host: int = 0
    on_device: int = 0


class Place(NamedTuple):
    """The range and the user's function that a host thread is in."""

    path: RangePath = ()
    source: Source | None = None


class Walk:
    """One pass over a trace, which finds each range's calls and costs, and each thread's place over time.

    ``record_of`` builds the rows from it, and ``DeviceAnalysis`` asks it where the host was during idle time.
    """

    def __init__(self, trace: Trace) -> None:
        self.levels, self.ledgers = Levels(), list[CostLedger]()
        self.calls: dict[RangePath, list[TracedCall]] = {}
        self.functions: dict[str, str] = {}
        """This maps each function's ``FILE:LINE`` to its name."""
        self.overflow = self.outside_rows = 0
        """These are the number of calls past the limits on paths, and the kernel time outside all ranges."""
        self._hosts: dict[Thread, HostWalk] = {}
        reader, streams = Reader(has_allocations=trace.has_allocations), []
        by_process = defaultdict[Hashable, dict[Thread, list[Item]]](dict)
        for thread, items in trace.threads.items():
            by_process[thread.process][thread] = nested(items)
        for threads in by_process.values():
            streams += [self._stream_of(*each) for each in _with_their_backward_passes(threads)]
        if trace.unlaunched:
            streams.append(self._stream_of([], [Launch(0, trace.unlaunched)]))
        # Memory is shared by the threads, so only then does their order matter.
        merged = (
            heapq.merge(*streams, key=lambda pair: pair[1].start)
            if trace.has_allocations
            else chain(*streams)
        )
        for host, root in merged:
            if type(root) is Edge:
                host.pass_edge(root)
            else:
                for event in reader.events(root):
                    host.take(event, root)

    def _stream_of(
        self, threads: Sequence[Thread], roots: Sequence[Item]
    ) -> Iterator[tuple["HostWalk", Item]]:
        host = HostWalk(self, roots)
        self._hosts.update(dict.fromkeys(threads, host))
        self.ledgers.append(host.ledger)
        return zip(repeat(host), roots)

    def host_of(self, thread: Thread) -> "HostWalk":
        return self._hosts[thread]

    def new_call(self, path: RangePath, phase: Phase) -> TracedCall | None:
        if path not in self.calls and (len(self.calls) >= MAX_PATHS or len(path) > MAX_DEPTH):
            self.overflow += 1
            return None
        self.calls.setdefault(path, []).append(call := TracedCall(path, phase))
        return call


class HostWalk:
    """Tracks the open ranges and functions of one host thread, and of the autograd threads it waits for."""

    def __init__(self, walk: Walk, roots: Sequence[Item]) -> None:
        self.ledger = CostLedger(walk.levels)
        self._walk, self._module_names = walk, _names_of_modules(roots)
        self._ops = [root for root in roots if isinstance(root, Op)]
        self._times: list[int] = [0]
        self._places: list[tuple[RangePath, Span | None]] = [((), None)]
        self._open: dict[Hashable, TracedCall] = {}
        self._functions: dict[Span, None] = {}
        self._made_in: dict[NodeId, tuple[TracedCall, ...]] = {}
        self._backward_calls: dict[tuple[TracedCall, RangePath], TracedCall | None] = {}
        self._nodes: list[list[Hashable]] = []
        """This lists, for each running autograd node, the pieces of backward ranges that it has opened."""

    def op_at(self, time: int) -> str | None:
        index = bisect_right(self._ops, time, key=lambda op: op.start)
        return self._ops[index - 1].name if index and time <= self._ops[index - 1].end else None

    def place_at(self, time: int) -> Place:
        path, function = self._places[max(bisect_right(self._times, time) - 1, 0)]
        return Place(path, Source(function.identity, f"in {function.name}") if function else None)

    def places_during(self, start: int, end: int) -> Iterator[tuple[Place, int]]:
        changes = self._times[bisect_right(self._times, start) : bisect_right(self._times, end)]
        return (
            (self.place_at(first), last - first)
            for first, last in pairwise([start, *changes, end])
            if last > first
        )

    def _note_place(self, time: int) -> None:
        self._times.append(max(time, self._times[-1]))
        self._places.append((self._path(), next(reversed(self._functions), None)))

    def take(self, event: Event, root: Item) -> None:
        match event:
            case EdgePassed(edge):
                self.pass_edge(edge)
                return
            case MadeNode(node):
                self._made_in[node] = tuple(self._open.values())
            case InNode(NodeId()) if self._nodes:  # the outer node has opened the ranges
                self._nodes.append([])
            case InNode(NodeId() as node):
                self._nodes.append(self._open_backward(node, root))
            case InNode(None):
                for piece in reversed(self._nodes.pop()):
                    self._close(piece, cast(Op, root).end)
            case OpRan(work, int(time)) | UnattributedKernel(work, time) if work.device != "cpu":
                if not self._open:
                    self._walk.outside_rows += time
                for call in self._open.values():
                    call.on_device += time
        self.ledger.take(event)

    def pass_edge(self, edge: Edge) -> None:
        span = cast(Span, edge.of)
        if span.kind == "function":
            if edge.is_end:
                self._functions.pop(span, None)
            else:
                self._functions[span], self._walk.functions[span.identity] = None, span.name
            innermost = next(reversed(self._functions), None)
            self.ledger.at_mark(At(() if innermost is None else (innermost.identity,)), edge.start)
            self._note_place(edge.start)
        elif edge.is_end:
            self._close(span, edge.start)
        elif call := self._walk.new_call((*self._path(), self._module_names.get(span, span.name)), "forward"):
            call.on_host = span.end - span.start
            self._begin(span, call, edge.start)

    def _path(self) -> RangePath:
        return next(reversed(self._open.values())).path if self._open else ()

    def _begin(self, piece: Hashable, call: TracedCall, time: int) -> None:
        self._open[piece] = call
        self.ledger.at_mark(Opened(piece, call.path, is_first=False), time)
        self._note_place(time)

    def _close(self, piece: Hashable, time: int) -> None:
        if (call := self._open.pop(piece, None)) is not None:
            self.ledger.at_mark(Closed(piece, call), time)
            self._note_place(time)

    def _open_backward(self, node: NodeId, root: Item) -> list[Hashable]:
        """Open a backward range for each finished range around the node's forward op. Return the pieces."""
        pieces: list[Hashable] = []
        still_open = set(self._open.values())
        for forward in self._made_in.get(node, ()):
            if forward in still_open:
                continue
            around = self._path()
            if (forward, around) not in self._backward_calls:
                path = (*around, forward.path[-1] + suffix_of("backward"))
                self._backward_calls[forward, around] = self._walk.new_call(path, "backward")
            if call := self._backward_calls[forward, around]:
                call.on_host += cast(Op, root).end - root.start
                pieces.append(piece := object())
                self._begin(piece, call, root.start)
        return pieces


def _with_their_backward_passes(
    threads: dict[Thread, list[Item]],
) -> Iterator[tuple[list[Thread], list[Item]]]:
    """Yield groups of threads with their items, merging autograd's GPU threads into the busiest other one.

    That thread is taken to be the one that waits for them, so their work belongs to its ranges.
    """
    ops = {thread: [root for root in roots if isinstance(root, Op)] for thread, roots in threads.items()}
    of_autograd = [thread for thread, each in ops.items() if each and each[0].name.startswith(NODE)]
    others = [thread for thread in threads if thread not in of_autograd]
    busiest = sorted(others, key=lambda thread: len(ops[thread]))[-1:]
    backward = (root for thread in of_autograd for root in threads[thread])
    yield [*busiest, *of_autograd], with_backward_threads(threads[busiest[0]] if busiest else [], backward)
    yield from (([thread], threads[thread]) for thread in others if thread not in busiest)


def _names_of_modules(roots: Sequence[Item]) -> dict[Span, str]:
    """Number sibling modules of one class, so that a report can fold them. A trace names only classes."""
    siblings = defaultdict[tuple[str, str], dict[str, int]](dict)
    around: dict[Span, None] = {}
    families: dict[Span, dict[str, int]] = {}
    for edge in roots:
        if isinstance(edge, Edge) and (span := cast(Span, edge.of)).kind == "module":
            if edge.is_end:
                around.pop(span, None)
                continue
            parent = next(reversed(around)).identity if around else ""
            family = families[span] = siblings[parent, span.name]
            family.setdefault(span.identity, len(family))
            around[span] = None
    return {
        span: f"{span.name}.{family[span.identity]}" for span, family in families.items() if len(family) > 1
    }
