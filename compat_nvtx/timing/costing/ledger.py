"""Go through a recording once, and charge each kernel and each allocation to the ranges around it."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...compiler.observe.generated_code import Lines, work_of
from ...internals.op_costs import Work
from ...internals.op_events import Allocated, Event, InNode, MadeNode, Marked, Ran
from ...kinds import RangePath
from .held import Levels
from .marks import At, Closed, Freed, GraphBegan, GraphEnded, Launched, Mark, Opened, Paused, Sealed

_GRAPH = Work("compiled graph", flops=0, bytes_moved=0)


class Charge(NamedTuple):
    work: Work
    lines: Lines
    time: int | None
    """In nanoseconds."""


@dataclasses.dataclass
class Sums:
    """The known work of some kernels, and what is not known of them."""

    flops: int = 0
    bytes_moved: int = 0
    lacks_flops: bool = False
    lacks_bytes: bool = False
    lacks_memory: bool = False
    is_sealed: bool = False

    def add(self, other: "Sums") -> None:
        self.flops += other.flops
        self.bytes_moved += other.bytes_moved
        self.lacks_flops |= other.lacks_flops
        self.lacks_bytes |= other.lacks_bytes
        self.lacks_memory |= other.lacks_memory
        self.is_sealed |= other.is_sealed


@dataclasses.dataclass
class Account:
    """What one call, or one piece of it, has cost."""

    path: RangePath
    is_first: bool = False
    has_pieces: bool = False
    sums: Sums = dataclasses.field(default_factory=Sums)
    """With the ranges inside it."""
    peak: int = 0
    kept: int = 0
    graphs: list[Charge] = dataclasses.field(default_factory=list)
    kernels: list[Charge] = dataclasses.field(default_factory=list)
    host_time: Counter[Lines] = dataclasses.field(default_factory=Counter)

    def add_piece(self, piece: "Account") -> None:
        self.sums.add(piece.sums)
        self.peak, self.kept = max(self.peak, self.kept + piece.peak), self.kept + piece.kept
        self.graphs += piece.graphs
        self.kernels += piece.kernels
        self.host_time.update(piece.host_time)


class Ledger:
    def __init__(self, marks: Sequence[Mark], levels: Levels, first_node: int) -> None:
        """``first_node`` is the number of the first autograd node that the recording may have seen made."""
        self.calls: dict[Hashable, Account] = {}
        self.outside = Account(())
        self.levels, self._marks, self._first_node = levels, marks, first_node
        self._open: dict[Hashable, Account] = {}
        self._lines, self._since = Lines(), 0
        self._made_at: dict[int, Lines] = {}
        self._nodes: list[tuple[int, Lines]] = []
        """The autograd nodes that are running, each with the line that has started its pass."""
        self._sealed: list[Work] = []
        self._new_graphs: list[Charge] = []
        self._running_graphs, self._is_paused = 0, False
        self._launches: dict[tuple[int, object], Work] = {}

    def read(self, events: Sequence[Event]) -> None:
        for event in events:
            match event:
                case Marked():
                    self._at_mark(self._marks[event.number], event)
                case InNode(None):
                    del self._nodes[-1:]
                case InNode(int(number)):
                    self._nodes.append((number, self._lines))
                    self._note_unseen_frees()
                case _ if self._is_paused:
                    pass
                case Ran(work, time):
                    self._charge(work, time)
                case Allocated():
                    before = self.levels.level
                    self.levels.add(event, self._innermost.path, next(iter(self._source), None))
                    self._hold(self.levels.level - before)
                case MadeNode(number):
                    self._made_at[number] = self._source

    @property
    def _innermost(self) -> Account:
        return next(reversed(self._open.values()), self.outside)

    @property
    def _source(self) -> Lines:
        """A backward op is the work of its forward line, unless Python code inside the node has run it."""
        if self._nodes and self._nodes[-1][1] == self._lines:
            return self._made_at.get(self._nodes[-1][0], self._lines)
        return self._lines

    def _at_mark(self, mark: Mark, event: Marked) -> None:
        if self._since and not self._is_paused:
            self._innermost.host_time[self._source] += event.time - self._since
        self._since = event.time
        match mark:
            case At(lines):
                self._lines = lines
            case Paused(is_paused):
                self._is_paused = is_paused
            case Freed(size):
                before = self.levels.level
                self.levels.free_older(size, self._innermost.path, event.time)
                self._hold(self.levels.level - before)
            case _ if event.is_in_an_op:  # the op is the kernel
                pass
            case Opened(piece, path, is_first):
                self._open[piece] = Account(path, is_first)
                self._note_unseen_frees()
                if self._sealed:
                    self._charge(self._sealed[-1], None)
            case Closed(piece, call) if piece in self._open:
                account = self._open.pop(piece)
                whole = Account(account.path, account.is_first, has_pieces=call != piece)
                self.calls.setdefault((call, account.path), whole).add_piece(account)
            case GraphBegan(lines):
                self._new_graphs.append(Charge(_GRAPH, lines, None))
                self._running_graphs += 1
            case GraphEnded():
                self._running_graphs = max(self._running_graphs - 1, 0)
            case Launched(launch, symbols):
                if (key := (id(launch), symbols)) not in self._launches:
                    self._launches[key] = work_of(launch, dict(symbols))
                work = self._launches[key]
                self._charge(work, event.host_time if work.device == "cpu" else event.device_time)
            case Sealed(None):
                del self._sealed[-1:]
            case Sealed(str(name)):
                self._sealed.append(Work(name))
                self._charge(Work(name), event.device_time, is_sealed=True)

    def _charge(self, work: Work, time: int | None, *, is_sealed: bool = False) -> None:
        if self._running_graphs or self._sealed:
            work = work._replace(is_compiled=True)
        self._innermost.kernels.append(Charge(work, self._source, time))
        self._innermost.graphs += self._new_graphs
        self._new_graphs.clear()
        sums = Sums(
            flops=work.flops or 0,
            bytes_moved=work.bytes_moved or 0,
            lacks_flops=work.flops is None,
            lacks_bytes=work.bytes_moved is None,
            is_sealed=is_sealed,
        )
        for account in self._open.values() or [self.outside]:
            account.sums.add(sums)

    def _hold(self, size: int) -> None:
        for account in self._open.values():
            account.kept += size
            account.peak = max(account.peak, account.kept)

    def _note_unseen_frees(self) -> None:
        """A CPU's profiler misses the end of what a node has saved before the recording."""
        if self._nodes and 0 <= self._nodes[-1][0] < self._first_node and self.levels.device == "cpu":
            for account in self._open.values():
                account.sums.lacks_memory = True

    def by_path(self, *, is_cut_short: bool) -> dict[RangePath, list[Account]]:
        """The calls that have ended. If the recording was cut short, the last may have had further pieces."""
        found = defaultdict(list)
        for account in self.calls.values():
            found[account.path].append(account)
        for calls in found.values():
            if is_cut_short and calls[-1].has_pieces:
                calls.pop()
        return {path: calls for path, calls in found.items() if calls}
