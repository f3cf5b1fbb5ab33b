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
    share: float
    """Of the parent's time, from 0 to 1, without compilation. At the top: of all top rows."""
    first_count: int
    """The path's very first call, and each call during which torch compiled something."""
    first_ms: float
    compile_ms: float
    """The part of ``first_ms`` in which torch compiled."""
    clock: Literal["cpu", "cuda", "mixed"]


@dataclasses.dataclass(frozen=True)
class Record:
    rows: tuple[Row, ...]
    overflow: int = 0
    """Calls past the limits on paths and depth."""
    skipped: int = 0
    """Calls that CUDA could not time."""
    steps: str | None = None
    rank: int | None = None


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
        if summary.count or summary.path in inside:
            busy = summary.total - summary.compiling if summary.count else inside[summary.path]
            used[summary.path] = summary, busy
            inside[summary.path[:-1]] += busy

    def row(path: Path) -> Row:
        summary, busy = used[path]
        parent = used[path[:-1]][1] if len(path) > 1 else inside[()]
        later = summary.count - summary.first_count
        return Row(
            path=path,
            count=summary.count,
            total_ms=summary.total / 1e6,
            self_ms=max(busy - inside[path], 0) / 1e6,  # overlapping ranges can add up to more
            mean_ms=(summary.total - summary.first) / later / 1e6 if later else None,
            median_ms=summary.median and summary.median / 1e6,
            p95_ms=summary.p95 and summary.p95 / 1e6,
            share=min(busy / parent, 1.0) if parent else 0.0,
            first_count=summary.first_count,
            first_ms=summary.first / 1e6,
            compile_ms=summary.compiling / 1e6,
            clock="cpu"
            if not summary.on_device
            else "cuda"
            if summary.on_device >= summary.count
            else "mixed",
        )

    return tuple(map(row, in_tree_order(reversed(used))))
