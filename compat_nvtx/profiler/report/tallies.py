"""Count the FLOPs, bytes, kernels and memory of one record's step, by range and by source line."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...kinds import OUTSIDE, RangePath, with_those_around
from ..record.costs import Costs, Kernel, Memory, Source, dtype_of
from ..record.rows import Record, Row

COUNTS = (
    "FLOPs",
    "bytes moved",
    "peak memory",
    "memory growth",
    "kernels",
    "compiled graphs",
    "ops outside graphs",
    "syncs",
)
FLOPS, MOVED, PEAK, GROWTH, KERNELS, GRAPHS, EAGER, SYNCS = COUNTS
_GROWTH_THAT_MAY_GO_UNSEEN = 2 << 20
"""A leak of up to this many bytes over a whole run may go undetected."""


class Counted(NamedTuple):
    name: str
    is_rare: bool = False
    """This is True for the calls that are not in every step, such as a prefill. Each counts once."""


class Place(NamedTuple):
    path: RangePath
    texts: tuple[str, ...]
    """These are the texts of source lines. Line numbers would change with every edit above them."""


def has_a_profiled_step(record: Record) -> bool:
    return any(row.measured and row.measured.calls_in_step for row in record.rows)


def _calls_in_a_step(record: Record, steps: int) -> Iterator[tuple[Row, float, bool]]:
    """Yield each row that has costs, its calls per step, and whether it is rare and so counts once."""
    found: dict[RangePath, tuple[Row, float, bool]] = {}
    has_a_step = has_a_profiled_step(record)
    for row in record.rows:
        if not (row.measured and row.count):
            continue
        parent = found.get(row.path[:-1])
        if row.measured.calls_in_step:
            found[row.path] = row, row.measured.calls_in_step, False
        elif parent is None or row.kind == "shape":
            calls = 0 if has_a_step else round(row.count / steps)
            found[row.path] = row, calls or 1, not calls
        else:
            around, calls_around, is_rare = parent
            is_in_that_call = around.measured and around.measured.is_steady <= row.measured.is_steady
            is_counted = is_in_that_call and (is_rare or not has_a_step)
            found[row.path] = row, calls_around * row.count / around.count if is_counted else 0, is_rare
        yield found[row.path]


class StepSync(NamedTuple):
    path: RangePath
    op: str
    times: float
    sources: Sequence[Source]


def syncs_in_a_step(record: Record) -> list[StepSync]:
    """Return the lines at which the profiled step waits for the device, the most frequent first."""
    costs, found = record.costs or Costs(), dict[tuple[str, ...], StepSync]()
    for row in record.rows:
        if not (row.measured and row.measured.calls_in_step):
            continue
        for sync in row.measured.syncs:
            so_far = found.get(sync.lines) or StepSync(row.path, sync.name, 0, costs.sources_at(sync.lines))
            found[sync.lines] = so_far._replace(times=so_far.times + sync.count * row.measured.calls_in_step)
    return sorted(found.values(), key=lambda sync: -sync.times)


class Tally:
    """This sums each quantity in ``COUNTS`` over one step of a record, by range and by source line.

    ``CountComparison`` makes one for each run, and compares their ``amounts`` place by place.
    """

    def __init__(self, record: Record, steps: int, only: Collection[RangePath] | None) -> None:
        """Count the record's work. With ``only``, count just those ranges and the ones inside them."""
        self.amounts = defaultdict[Counted, defaultdict[Place, float]](lambda: defaultdict(float))
        self.inside = defaultdict[RangePath, defaultdict[str, float]](lambda: defaultdict(float))
        """This maps each path to its counts, including nested ranges."""
        self.flops_by_dtype = defaultdict[RangePath, Counter[str]](Counter)
        self.sources: dict[tuple[str, ...], list[Source]] = {}
        self.margins = defaultdict[str, float](float)
        """This says how far off each count may be."""
        self.unknown = defaultdict[Counted, set[tuple[RangePath, str]]](set)
        """These are the kernels that a count lacks, each with its range."""
        self.rare_ranges: list[str] = []
        self._costs, self._only = record.costs or Costs(), only
        for row, calls, is_rare in _calls_in_a_step(record, steps):
            assert row.measured is not None
            if is_rare and len(row.path) == 1:
                self.rare_ranges.append(row.path[0])
            self._add(row.path, row.kernels or (), row.measured.graphs, calls, is_rare)
            self._add_syncs(row.path, row.measured.syncs, calls, is_rare)
        self._add((OUTSIDE.name,), self._costs.kernels, self._costs.graphs, calls=1, is_rare=False)
        self._add_syncs((OUTSIDE.name,), self._costs.syncs, calls=1, is_rare=False)
        if self._costs.memory is not None:
            self._add_memory(self._costs.memory, steps)

    def _add_syncs(self, path: RangePath, syncs: Sequence[Kernel], calls: float, is_rare: bool) -> None:
        for sync in syncs:
            self._note(Counted(SYNCS, is_rare), path, sync.lines, sync.count * calls)

    def _add_memory(self, memory: Memory, steps: int) -> None:
        for held in memory.holders:
            self._note(Counted(PEAK), held.path or (OUTSIDE.name,), [held.line], held.size)
        for part in memory.older:
            self._note(Counted(PEAK), (f"({part.name})",), [], part.size)
        rest = (
            memory.peak.size
            - sum(held.size for held in memory.holders)
            - sum(part.size for part in memory.older)
        )
        self._note(Counted(PEAK), ("(tensors from before the step)",), [], rest)
        if (growth := memory.growth) is not None:
            held = growth.held
            self._note(Counted(GROWTH), held.path or (OUTSIDE.name,), [held.line], held.size)
            self.margins[GROWTH] = max(
                0 if growth.is_exact else held.size / 4, _GROWTH_THAT_MAY_GO_UNSEEN / steps
            )

    def _add(
        self,
        path: RangePath,
        kernels: Sequence[Kernel],
        graphs: Sequence[Kernel],
        calls: float,
        is_rare: bool,
    ) -> None:
        for kernel in kernels:
            amounts = {
                FLOPS: kernel.flops or 0,
                MOVED: kernel.bytes_moved or 0,
                KERNELS: kernel.count,
                EAGER: 0 if kernel.is_compiled else kernel.count,
            }
            for name, amount in amounts.items():
                self._note(Counted(name, is_rare), path, kernel.lines, amount * calls)
            if kernel.flops is None and self._is_chosen(path):
                self.unknown[Counted(FLOPS, is_rare)].add((path, kernel.name))
            if kernel.bytes_moved is None and self._is_chosen(path):
                self.unknown[Counted(MOVED, is_rare)].add((path, kernel.name))
            if kernel.flops:
                for around in with_those_around(path):
                    self.flops_by_dtype[around][dtype_of(kernel.dtypes)] += round(kernel.flops * calls)
        for graph in graphs:
            self._note(Counted(GRAPHS, is_rare), path, graph.lines, graph.count * calls)

    def _is_chosen(self, path: RangePath) -> bool:
        return self._only is None or any(each in self._only for each in with_those_around(path))

    def _note(self, counted: Counted, path: RangePath, lines: Iterable[str | None], amount: float) -> None:
        if not self._is_chosen(path):
            return
        sources = self._costs.sources_at(lines)
        texts = tuple(source.text or source.line for source in sources)
        self.sources[texts] = sources
        self.amounts[counted][Place(path, texts)] += amount
        for each in with_those_around(path):
            self.inside[each][counted.name] += amount
