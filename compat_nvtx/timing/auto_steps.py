"""The steps of ``run --auto``: where each ends, and its time outside all ranges."""

import dataclasses
import weakref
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
        self.is_on = self.has_optimizer = self.is_marked_by_hand = self._is_counting = False
        self.shapes: dict[str, set[str]] = {}
        """The names of each model's rows."""
        self._awaited: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        """The optimizers that take turns. The last of them to step ends the step."""
        self._seen: set[object] = set()
        """The optimizers, or with none the models, of this step."""
        self._is_over = False
        self._has_work = False
        """Whether this step has loaded data or called a model outside compiled code."""
        self._pieces: Pieces = {}
        self._just_ended: Pieces | None = None
        """Those of the timed step before, until this one has work that counts."""
        self._since: tuple[int, int, Track | None, bool] | None = None

    def activate(self) -> None:
        self.is_on = True

    def expect(self, optimizer: object) -> None:
        self._seen = self._seen if self.has_optimizer else set()
        self.has_optimizer = True
        self._awaited[id(optimizer)] = optimizer
        if self._since is None:  # a step that is compiled whole shows no other beginning
            self._begin_piece()

    def begin_work(self, model: object) -> None:
        """Before data loading, or a call of a model."""
        if not self.has_optimizer:
            self._is_over = bool(self._seen) if model is None else model in self._seen
        if self._is_over and not self.is_marked_by_hand:
            self.end_step()
        elif not (self._has_work or self._is_counting):
            self._begin_piece()
        self._has_work = True
        if model is not None and not self.has_optimizer:
            self._seen.add(model)

    def end_optimizer(self, optimizer: object) -> None:
        self.has_optimizer = True
        if self.is_marked_by_hand:
            return self.count_so_far()
        if id(optimizer) in self._seen:  # the others have missed their turn, so the step ends late
            for absent in set(self._awaited) - self._seen:
                self._awaited.pop(absent, None)
            self._awaited[id(optimizer)] = optimizer
            has_work = self._has_work and not self._is_over
            self.end_step()
            self._has_work = has_work
        self._seen.add(id(optimizer))
        self._is_over |= self._seen.issuperset(self._awaited)
        if self._is_over and not self._has_work:
            self.end_step()
        else:
            self.count_so_far()

    def end_loader(self) -> None:
        """A loader that is used up begins no step, so the wait for that belongs to the one before."""
        self._count(self._pieces if self._just_ended is None else self._just_ended)

    def end_by_hand(self) -> None:
        self.is_marked_by_hand = True
        self.end_step()

    def end_step(self) -> None:
        self.count_so_far()
        self._just_ended = self._pieces if recorder.on and recorder.in_steps else None
        self._pieces, self._seen = {}, set()
        self._is_over = self._has_work = False
        self._is_counting = True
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
        self._just_ended = None
        self._count(self._pieces)

    def _count(self, pieces: Pieces) -> None:
        if self._since is None:
            return
        self._is_counting = True
        (start, compiling, track, is_timed), tree = self._since, recorder.tree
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
