"""Go through a trace's threads in the order of time, and open and close its rows in a ledger."""

import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, cast

from ...kinds import MAX_DEPTH, MAX_PATHS, Phase, RangePath, suffix_of
from ..ops.ledger import CostLedger
from ..ops.levels import Levels
from ..ops.marks import At, Closed, Opened
from ..ops.op_events import Edge, Item, Launch, NodeId, Op, nested, with_backward_threads
from ..ops.reader import NODE, EdgePassed, Event, InNode, MadeNode, OpRan, Reader, UnattributedKernel
from .parsing import TraceFile
from .spans import Span


@dataclasses.dataclass(eq=False)
class TracedCall:
    """One call of a row. A backward call has a piece for each of its autograd nodes."""

    path: RangePath
    phase: Phase
    on_host: int = 0
    on_device: int = 0


class DeviceTime(NamedTuple):
    launched: int
    duration: int
    is_in_a_row: bool


class Walk:
    def __init__(self, trace: TraceFile) -> None:
        self.levels, self.ledgers = Levels(), list[CostLedger]()
        self.calls: dict[RangePath, list[TracedCall]] = {}
        self.device_times: list[DeviceTime] = []
        self.functions: dict[str, str] = {}
        """The name of the function at each line."""
        self.overflow = 0
        self._reader = Reader(has_allocations=trace.has_allocations)
        threads = _with_their_backward_passes([nested(items) for items in trace.threads.values()])
        streams = [self._stream_of(roots) for roots in threads]
        if trace.unlaunched:
            streams.append(self._stream_of([Launch(0, trace.unlaunched)]))
        # Memory is shared by the threads.
        for thread, root in heapq.merge(*streams, key=lambda pair: pair[1].start):
            for event in self._reader.events(root):
                thread.take(event, root)

    def _stream_of(self, roots: Sequence[Item]) -> Iterator[tuple["_ThreadWalk", Item]]:
        thread = _ThreadWalk(self, _names_of_modules(roots))
        self.ledgers.append(thread.ledger)
        return ((thread, root) for root in roots)

    def new_call(self, path: RangePath, phase: Phase) -> TracedCall | None:
        if path not in self.calls and (len(self.calls) >= MAX_PATHS or len(path) > MAX_DEPTH):
            self.overflow += 1
            return None
        self.calls.setdefault(path, []).append(call := TracedCall(path, phase))
        return call


class _ThreadWalk:
    def __init__(self, walk: Walk, module_names: dict[Span, str]) -> None:
        self.ledger = CostLedger(walk.levels)
        self._walk, self._module_names = walk, module_names
        self._open: dict[Hashable, TracedCall] = {}
        self._functions: dict[Span, None] = {}
        self._made_in: dict[NodeId, tuple[TracedCall, ...]] = {}
        self._backward_calls: dict[tuple[TracedCall, RangePath], TracedCall | None] = {}
        self._nodes: list[list[Hashable]] = []
        """For each autograd node that is running, the pieces that it has opened."""

    def take(self, event: Event, root: Item) -> None:
        match event:
            case EdgePassed(edge):
                self._pass(edge)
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
                self._walk.device_times.append(DeviceTime(root.start, time, bool(self._open)))
                for call in self._open.values():
                    call.on_device += time
        self.ledger.take(event)

    def _pass(self, edge: Edge) -> None:
        span = cast(Span, edge.of)
        if span.kind == "function":
            if edge.is_end:
                self._functions.pop(span, None)
            else:
                self._functions[span], self._walk.functions[span.identity] = None, span.name
            innermost = next(reversed(self._functions), None)
            self.ledger.at_mark(At(() if innermost is None else (innermost.identity,)), edge.start)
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

    def _close(self, piece: Hashable, time: int) -> None:
        if (call := self._open.pop(piece, None)) is not None:
            self.ledger.at_mark(Closed(piece, call), time)

    def _open_backward(self, node: NodeId, root: Item) -> list[Hashable]:
        """A node is the work of the rows in which its forward op ran, if those have since ended."""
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


def _with_their_backward_passes(threads: list[list[Item]]) -> list[list[Item]]:
    """On a GPU, autograd has threads of its own. Their work belongs to the thread that waits for them."""
    ops = [[root for root in roots if isinstance(root, Op)] for roots in threads]
    of_autograd = {index for index, each in enumerate(ops) if each and each[0].name.startswith(NODE)}
    others = [index for index in range(len(threads)) if index not in of_autograd]
    busiest = max(reversed(others), key=lambda index: len(ops[index]), default=None)
    backward = (root for index in of_autograd for root in threads[index])
    merged = with_backward_threads([] if busiest is None else threads[busiest], backward)
    return [merged, *(threads[index] for index in others if index != busiest)]


def _names_of_modules(roots: Sequence[Item]) -> dict[Span, str]:
    """A trace knows only classes. Siblings of one class are numbered, so that they can fold."""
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
