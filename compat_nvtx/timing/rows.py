"""The rows of a timing report."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from ..listeners.totals import Path, Summary


@dataclasses.dataclass(frozen=True)
class Row:
    path: tuple[str, ...]
    count: int
    """0 for a range that is still open, or that began outside the timed steps."""
    total_ms: float
    """Of all calls, the first ones too."""
    self_ms: float
    """Less the ranges inside it, and less compilation."""
    mean_ms: float | None
    """This, the median and p95 leave out the first calls. None if there were no others."""
    median_ms: float | None
    p95_ms: float | None
    share: float | None
    """Of the parent's time, or at the top of all top rows, from 0 to 1. None if replays hide either time."""
    first_count: int
    """The path's very first call, and each call during which torch compiled something."""
    first_ms: float
    compile_ms: float
    """The part of ``first_ms`` in which torch compiled."""
    clock: Literal["cpu", "cuda", "mixed"]
    host_ms: float | None = None
    """The total by the host's clock. None for a row of a device in a file of version 1."""
    unsplit_count: int = 0
    """Further calls, in replays of a CUDA graph. Their time is in the row ``(CUDA graph replay)``."""
    estimated_count: int = 0
    """The part of ``count`` that ran in replays, and was given the time of a sampled one."""


@dataclasses.dataclass(frozen=True)
class Record:
    rows: tuple[Row, ...]
    overflow: int = 0
    """Calls past the limits on paths and depth."""
    skipped: int = 0
    """Calls that CUDA could not time."""
    steps: str | None = None
    rank: int | None = None
    unfinished: int = 0
    """Calls whose end the device had not reached when the report at exit gave up."""
    has_package: bool = False
    """Whether the process has loaded a package of AOTInductor, whose ranges are not among the rows."""


def in_tree_order(paths: Iterable[Path]) -> Iterator[Path]:
    """Each path after its parent; siblings stay in their order."""
    children = defaultdict(list)
    for path in paths:
        children[path[:-1]].append(path)
    pending = children[()][::-1]
    while pending:
        yield (path := pending.pop())
        pending += reversed(children[path])


def make_rows(summaries: Sequence[Summary]) -> tuple[Row, ...]:
    """``summaries`` has parents first."""
    used: dict[Path, tuple[Summary, int]] = {}
    inside: Counter[Path] = Counter()
    for summary in reversed(summaries):
        if summary.count or summary.unsplit or summary.path in inside:
            busy = summary.total - summary.compiling if summary.count else inside[summary.path]
            used[summary.path] = summary, busy
            inside[summary.path[:-1]] += busy

    def row(path: Path) -> Row:
        summary, busy = used[path]
        parent = used[path[:-1]][1] if len(path) > 1 else inside[()]
        is_hidden = summary.unsplit or (len(path) > 1 and used[path[:-1]][0].unsplit)
        later = summary.count - summary.first_count
        return Row(
            path=path,
            count=summary.count,
            total_ms=summary.total / 1e6,
            self_ms=max(busy - inside[path], 0) / 1e6,  # overlapping ranges can add up to more
            mean_ms=(summary.total - summary.first) / later / 1e6 if later else None,
            median_ms=summary.median and summary.median / 1e6,
            p95_ms=summary.p95 and summary.p95 / 1e6,
            share=None if is_hidden else min(busy / parent, 1.0) if parent else 0.0,
            first_count=summary.first_count,
            first_ms=summary.first / 1e6,
            compile_ms=summary.compiling / 1e6,
            clock=_clock(summary),
            host_ms=summary.host / 1e6,
            unsplit_count=summary.unsplit,
            estimated_count=summary.estimated,
        )

    return tuple(map(row, in_tree_order(reversed(used))))


def _clock(summary: Summary) -> Literal["cpu", "cuda", "mixed"]:
    if not (summary.on_device or summary.unsplit):
        return "cpu"
    return "cuda" if summary.on_device >= summary.count else "mixed"
