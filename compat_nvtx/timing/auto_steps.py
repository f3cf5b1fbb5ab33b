"""The steps of ``run --auto``: where each ends, and its time outside all ranges."""

import dataclasses
from collections.abc import Sequence
from time import perf_counter_ns

from ..internals.compilations import compilations
from ..listeners.events import Track
from ..listeners.recorder import recorder
from ..listeners.totals import Summary
from ..listeners.tree import Pieces
from .folding import without_suffix
from .rows import Row, with_shares

OUTSIDE = "(outside ranges)"


class _Steps:
    """A step ends where the next one's work begins, so that several optimizers in a row are one."""

    def __init__(self) -> None:
        self.is_on = self.has_optimizer = self.is_marked_by_hand = False
        self.shapes: dict[str, set[str]] = {}
        """The names of each model's rows."""
        self._optimizers: set[int] = set()
        self._seen: list[object] = []
        """The optimizers, or with none the models, of this step."""
        self._pieces: Pieces = {}
        self._since: tuple[int, int, Track | None, bool] | None = None

    def activate(self) -> None:
        self.is_on = True

    def expect_an_optimizer(self) -> None:
        self._seen = self._seen if self.has_optimizer else []
        self.has_optimizer = True

    def begin_work(self, model: object) -> None:
        """Before data loading, or a call of a model."""
        if self.has_optimizer:
            is_over = bool(self._seen) and len(self._seen) >= len(self._optimizers)
        else:
            is_over = bool(self._seen) if model is None else model in self._seen
        if is_over and not self.is_marked_by_hand:
            self.end_step()
        elif self._since is None:
            self._begin_piece()
        if model is not None and not self.has_optimizer and model not in self._seen:
            self._seen.append(model)

    def end_optimizer(self, identity: int) -> None:
        self.has_optimizer = True
        if not self.is_marked_by_hand:
            self._optimizers.add(identity)
            self._seen.append(identity)
        self.count_so_far()

    def end_by_hand(self) -> None:
        self.is_marked_by_hand = True
        self.end_step()

    def end_step(self) -> None:
        self.count_so_far()
        self._pieces, self._seen = {}, []
        recorder.next_step()
        self._begin_piece()

    def _begin_piece(self) -> None:
        is_timed = recorder.on and recorder.in_steps
        self._since = (
            perf_counter_ns(),
            compilations.total,
            recorder.device.start() if is_timed else None,
            is_timed,
        )

    def count_so_far(self) -> None:
        """A step is counted up to its latest work, so what a script does after its loop is in none."""
        if self._since is None:
            return
        (start, compiling, track, is_timed), tree, pieces = self._since, recorder.tree, self._pieces
        on_host, compiling = perf_counter_ns() - start, compilations.total - compiling
        totals = tree.child(tree.root, OUTSIDE)
        if track is not None:
            recorder.device.stop(track, lambda time: tree.add(totals, time, compiling, pieces, host=on_host))
        elif is_timed:
            tree.add(totals, on_host, compiling, pieces)
        else:
            tree.mark_warm(totals)
        self._begin_piece()

    def named(self, summaries: Sequence[Summary]) -> list[Summary]:
        """A model that has had one shape of input goes by its plain name."""
        plain = {next(iter(names)): name for name, names in self.shapes.items() if len(names) == 1}

        def rename(name: str) -> str:
            stem, suffix = without_suffix(name)
            return plain.get(stem, stem) + suffix

        renamed = [each._replace(path=tuple(map(rename, each.path))) for each in summaries]
        return renamed if len({each.path for each in renamed}) == len(renamed) else list(summaries)

    def why_none(self) -> str:
        if self.is_marked_by_hand or not self.is_on:
            return (
                "Only timing.step() ends a step"
                + ", unless you pass --auto." * (not self.is_on)
                + "." * self.is_on
            )
        if self.has_optimizer:
            return "Each step of the optimizer ends one."
        return "With no optimizer, each call of a model ends one, unless compiled code makes that call."


steps = _Steps()


def with_outside(rows: Sequence[Row]) -> tuple[Row, ...]:
    """The row that has timed whole steps becomes what is left of them."""
    whole = next((row for row in rows if row.path == (OUTSIDE,)), None)
    if whole is None:
        return tuple(rows)
    others = [row for row in rows if row is not whole]

    def rest(field: str) -> float:
        return max(
            (getattr(whole, field) or 0.0)
            - sum(getattr(row, field) or 0 for row in others if not row.path[1:]),
            0.0,
        )

    total, compiling, later = rest("total_ms"), rest("compile_ms"), whole.count - whole.first_count
    steady = min(rest("steady_ms"), total / max(later, 1) * whole.count)
    outside = dataclasses.replace(
        whole,
        total_ms=total,
        self_ms=max(total - compiling, 0.0),
        mean_ms=steady / whole.count if later else None,
        median_ms=None,
        p95_ms=None,
        first_ms=max(total - steady / whole.count * later, 0.0),
        compile_ms=compiling,
        host_ms=rest("host_ms"),
        steady_ms=steady,
    )
    return with_shares([*others, outside])
