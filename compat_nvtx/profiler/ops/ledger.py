"""Attribute each kernel and allocation in a recording to its enclosing ranges, in one pass."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from ...kinds import RangePath
from ..record.costs import Held
from .levels import Levels
from .marks import (
    At,
    Closed,
    Freed,
    GraphBegan,
    GraphEnded,
    Launched,
    Lines,
    Mark,
    OpaqueRegion,
    OpaqueRegionEnded,
    Opened,
    Paused,
    Unseen,
)
from .op_costs import Work
from .op_events import Allocated, NodeId
from .reader import Event, InNode, MadeNode, OpRan, Synced, UnattributedKernel, kind_of

_GRAPH = Work("compiled graph", flops=0, bytes_moved=0)


class KernelCharge(NamedTuple):
    work: Work
    lines: Lines
    time: int | None
    """The time is in nanoseconds."""


@dataclasses.dataclass
class WorkTotals:
    """This sums the known FLOPs and bytes of some kernels, and flags what is missing."""

    flops: int = 0
    bytes_moved: int = 0
    lacks_flops: bool = False
    lacks_bytes: bool = False
    misses_frees_on_cpu: bool = False
    is_opaque: bool = False

    def add(self, other: "WorkTotals") -> None:
        self.flops += other.flops
        self.bytes_moved += other.bytes_moved
        self.lacks_flops |= other.lacks_flops
        self.lacks_bytes |= other.lacks_bytes
        self.misses_frees_on_cpu |= other.misses_frees_on_cpu
        self.is_opaque |= other.is_opaque


@dataclasses.dataclass
class CallCosts:
    """These are the kernels, work and memory of one call, or of one piece of it."""

    path: RangePath
    is_first: bool = False
    has_pieces: bool = False
    sums: WorkTotals = dataclasses.field(default_factory=WorkTotals)
    """These sums include nested ranges."""
    peak: Counter[str] = dataclasses.field(default_factory=Counter)
    kept: Counter[str] = dataclasses.field(default_factory=Counter)
    """Both ``peak`` and ``kept`` are keyed by device."""
    graphs: list[KernelCharge] = dataclasses.field(default_factory=list)
    syncs: list[KernelCharge] = dataclasses.field(default_factory=list)
    kernels: list[KernelCharge] = dataclasses.field(default_factory=list)
    host_time: Counter[Lines] = dataclasses.field(default_factory=Counter)

    def add_piece(self, piece: "CallCosts") -> None:
        """Add the next part of a call that was interrupted, as by a graph break.

        ``kept`` is the memory that is still allocated, so the part's peak lies on top of it.
        """
        self.sums.add(piece.sums)
        for device, kept in piece.kept.items():
            self.peak[device] = max(self.peak[device], self.kept[device] + piece.peak[device])
            self.kept[device] += kept
        self.graphs += piece.graphs
        self.syncs += piece.syncs
        self.kernels += piece.kernels
        self.host_time.update(piece.host_time)

    def peak_on(self, kind: str) -> int:
        return max((size for device, size in self.peak.items() if kind_of(device) == kind), default=0)

    def kept_on(self, kind: str) -> int:
        return sum(size for device, size in self.kept.items() if kind_of(device) == kind)


@dataclasses.dataclass
class _Running:
    """This is running generated or opaque code, which owns the kernels that no op launches meanwhile."""

    work: Work
    lines: Lines
    start: int
    is_opaque: bool
    in_ops: int = 0
    on_device: int | None = None


class CostLedger:
    """This accumulates the costs of one thread and its backward passes.

    Feed it events with ``take`` and marks with ``at_mark``, in time order. ``by_path`` then returns the costs
    of each range's calls.
    """

    def __init__(self, levels: Levels, first_node: int = 0) -> None:
        """Create a ledger. Autograd nodes numbered below ``first_node`` predate the recording."""
        self.calls: dict[Hashable, CallCosts] = {}
        self.outside = CallCosts(())
        self.devices: set[str] = set()
        """These are the device types that have run a kernel."""
        self._levels, self._first_node = levels, first_node
        self._open: dict[Hashable, CallCosts] = {}
        self._lines, self._since = Lines(), 0
        self._caller: str | None = None
        self._made_at: dict[NodeId, Lines] = {}
        self._nodes: list[tuple[NodeId, Lines]] = []
        """These are the running autograd nodes, each with the line that started its backward pass."""
        self._opaque: list[Work] = []
        self._running: list[_Running] = []
        self._new_graphs: list[KernelCharge] = []
        self._running_graphs, self._is_paused = 0, False
        self._launches: dict[tuple[object, ...], Work] = {}

    def take(self, event: Event) -> None:
        match event:
            case InNode(None):
                del self._nodes[-1:]
            case InNode(NodeId() as node):
                self._nodes.append((node, self._lines))
                self._note_unseen_frees()
            case _ if self._is_paused:
                pass
            case UnattributedKernel(work, time) if self._running:
                code = self._running[-1]
                code.on_device = (code.on_device or 0) + time
                code.work = code.work._replace(device_index=work.device_index)
            case OpRan(work, time) | UnattributedKernel(work, time):
                self._charge(work, self._source, time)
                if self._running and work.device == "cpu":
                    self._running[-1].in_ops += time or 0
            case Allocated():
                line = next(iter(self._source), None)
                held = Held(self._innermost.path, event.size, line, self._caller)
                self._hold(event.device, self._levels.add(event, held))
            case Synced(op):
                self._innermost.syncs.append(
                    KernelCharge(Work(op, flops=0, bytes_moved=0), self._source, None)
                )
            case MadeNode(node):
                self._made_at[node] = self._source

    @property
    def _innermost(self) -> CallCosts:
        return next(reversed(self._open.values()), self.outside)

    @property
    def _source(self) -> Lines:
        """Return the lines to charge. A backward op gets its forward line, unless Python code ran it."""
        if self._nodes and self._nodes[-1][1] == self._lines:
            return self._made_at.get(self._nodes[-1][0], self._lines)
        return self._lines

    def at_mark(self, mark: Mark, time: int, *, is_in_a_kernel: bool = False) -> None:
        if self._since and not self._is_paused:
            self._innermost.host_time[self._source] += time - self._since
        self._since = time
        match mark:
            case At(lines, caller):
                self._lines, self._caller = lines, caller
            case Paused(is_paused):
                self._is_paused = is_paused
            case Freed():
                self._hold(mark.device, self._levels.free_older(mark, self._innermost.path, time))
            case _ if is_in_a_kernel:
                pass
            case Opened(piece, path, is_first):
                self._open[piece] = CallCosts(path, is_first)
                self._note_unseen_frees()
                if self._opaque:
                    self._charge(self._opaque[-1], self._source, None)
            case Closed(piece, call) if piece in self._open:
                account = self._open.pop(piece)
                whole = CallCosts(account.path, account.is_first, has_pieces=call != piece)
                self.calls.setdefault((call, account.path), whole).add_piece(account)
            case GraphBegan(lines):
                self._new_graphs.append(KernelCharge(_GRAPH, lines, None))
                self._running_graphs += 1
            case GraphEnded():
                self._running_graphs = max(self._running_graphs - 1, 0)
            case Launched():
                self._running.append(_Running(self._work_of(mark), self._source, time, is_opaque=False))
            case OpaqueRegion(name):
                self._opaque.append(Work(name))
                self._running.append(_Running(Work(name), self._source, time, is_opaque=True))
            case OpaqueRegionEnded():
                del self._opaque[-1:]
            case Unseen(name):
                self._charge(Work(name), self._source, None)

    def at_end_of_mark(self, time: int) -> None:
        """Charge the kernel of the ``Launched`` or ``OpaqueRegion`` mark that just ended."""
        if self._running:
            code = self._running.pop()
            own_time = time - code.start - code.in_ops if code.work.device == "cpu" else code.on_device
            self._charge(code.work, code.lines, own_time, is_opaque=code.is_opaque)

    def _work_of(self, mark: Launched) -> Work:
        # A tensor among the variables must not be compared by its values.
        key = id(mark.launch), *(value if type(value) is int else id(value) for _, value in mark.variables)
        if key not in self._launches:
            from .generated_code import work_of  # it needs torch, and a trace has no such marks

            self._launches[key] = work_of(mark.launch, dict(mark.variables))
        return self._launches[key]

    def _charge(self, work: Work, lines: Lines, time: int | None, *, is_opaque: bool = False) -> None:
        if self._running_graphs or self._opaque:
            work = work._replace(is_compiled=True)
        if work.device is not None:
            self.devices.add(work.device)
        self._innermost.kernels.append(KernelCharge(work, lines, time))
        self._innermost.graphs += self._new_graphs
        self._new_graphs.clear()
        sums = WorkTotals(
            flops=work.flops or 0,
            bytes_moved=work.bytes_moved or 0,
            lacks_flops=work.flops is None,
            lacks_bytes=work.bytes_moved is None,
            is_opaque=is_opaque,
        )
        for account in self._open.values() or [self.outside]:
            account.sums.add(sums)

    def _hold(self, device: str, size: int) -> None:
        for account in self._open.values():
            account.kept[device] += size
            account.peak[device] = max(account.peak[device], account.kept[device])

    def _note_unseen_frees(self) -> None:
        """Flag the open calls if this node predates the recording, as the CPU profiler misses its frees."""
        if self._nodes and 0 <= self._nodes[-1][0].number < self._first_node:
            for account in self._open.values():
                account.sums.misses_frees_on_cpu = True

    def by_path(self, *, is_cut_short: bool) -> dict[RangePath, list[CallCosts]]:
        """Return the finished calls by path. If cut short, drop each last call that may be partial."""
        found = defaultdict(list)
        for account in self.calls.values():
            found[account.path].append(account)
        for calls in found.values():
            if is_cut_short and calls[-1].has_pieces:
                calls.pop()
        return {path: calls for path, calls in found.items() if calls}
