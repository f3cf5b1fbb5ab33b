"""Attach source lines to a record's costs, keeping local directories and secrets out of saved files."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable

from .costs import Costs, Held, Kernel, Source
from .rows import Record, Row

MAX_WIDTH = 200


def with_sources(record: Record, short_file: Callable[[str], str], text_at: Callable[[str], str]) -> Record:
    """Shorten each ``FILE:LINE`` and attach the lines' text. Both callbacks receive the full path."""
    if record.costs is None:
        return record
    lines = _Lines(short_file)
    rows = tuple(map(lines.of_row, record.rows))
    costs = lines.of_costs(record.costs)
    sources = tuple(Source(short, text_at(long)[:MAX_WIDTH]) for long, short in lines.shortened.items())
    return dataclasses.replace(record, rows=rows, costs=dataclasses.replace(costs, sources=sources))


class _Lines:
    def __init__(self, short_file: Callable[[str], str]) -> None:
        self.shortened: dict[str, str] = {}
        self._short_file = short_file
        self._files: dict[str, str] = {}
        self._uses = Counter[str]()

    def _file(self, long: str) -> str:
        """Return a unique short name, so that a second ``utils.py`` becomes ``utils.py (2)``."""
        if long not in self._files:
            short = self._short_file(long)
            self._uses[short] += 1
            self._files[long] = short if self._uses[short] == 1 else f"{short} ({self._uses[short]})"
        return self._files[long]

    def _line(self, long: str) -> str:
        file, _, number = long.rpartition(":")
        return self.shortened.setdefault(long, f"{self._file(file)}:{number}")

    def _kernels(self, kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
        return tuple(dataclasses.replace(each, lines=tuple(map(self._line, each.lines))) for each in kernels)

    def _held(self, held: Held) -> Held:
        line, caller = (each and self._line(each) for each in (held.line, held.caller))
        return dataclasses.replace(held, line=line, caller=caller)

    def of_row(self, row: Row) -> Row:
        if row.kernels:
            row = dataclasses.replace(row, kernels=self._kernels(row.kernels))
        if (measured := row.measured) is None:
            return row
        slowest_line = measured.slowest_line and self._line(measured.slowest_line)
        graphs = self._kernels(measured.graphs)
        return dataclasses.replace(
            row,
            measured=dataclasses.replace(
                measured, graphs=graphs, syncs=self._kernels(measured.syncs), slowest_line=slowest_line
            ),
        )

    def of_costs(self, costs: Costs) -> Costs:
        memory = costs.memory and costs.memory.with_each_held(self._held)
        kernels, graphs = self._kernels(costs.kernels), self._kernels(costs.graphs)
        return dataclasses.replace(
            costs, memory=memory, kernels=kernels, graphs=graphs, syncs=self._kernels(costs.syncs)
        )
