"""The kinds of call that a model's rows tell apart: evaluation from training, and decode from prefill.

Sizes alone make no kind. A kind is a pattern of which dimensions are 1, such as the length of a decode step.
"""

import dataclasses
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from ....kinds import Kind, RangePath, suffix_of
from ....labels import Label
from ...record.merging import merge_rows, without_own_work
from ...record.rows import Row, in_tree_order, with_shares
from ..totals.sums import Summary
from .sizes import Sizes

MAX_SHAPES = 4
_NEARLY_ALL, _TOO_FEW_TO_TELL = 0.75, 2
_VARIES, _OTHER_SHAPES = "*", "other shapes"


class _Calls(NamedTuple):
    """One model's calls in training, or in evaluation."""

    model: str
    is_evaluation: bool

    @property
    def name(self) -> str:
        return f"{self.model} (eval)" if self.is_evaluation else self.model


def _with_sizes(name: str, sizes: Sequence[object]) -> str:
    return f"{name} [{', '.join(map(str, sizes))}]"


class Shapes:
    def __init__(self) -> None:
        self._sizes = defaultdict[_Calls, dict[str, list[object]]](dict)
        """The name of each pattern that the calls have had, and its sizes so far."""
        self.sizes: dict[str, Sizes] = {}
        """By the name of a pattern."""
        self._latest_step: dict[_Calls, int] = {}
        self._steps_with = Counter[_Calls]()
        self._models: dict[str, weakref.ref[object]] = {}
        self.models_replaced = 0
        """How often a model has taken over the rows of another, as in a sweep."""

    def note_model(self, name: str, model: object) -> None:
        known = self._models.get(name)
        if known is not None and known() is not model:
            self.models_replaced += 1
        self._models[name] = weakref.ref(model)

    def label_of_call(self, model: str, shape: Sequence[int], step: int, *, is_evaluation: bool) -> Label:
        calls, sizes = _Calls(model, is_evaluation), list[object](shape)
        if self._latest_step.get(calls) != step:
            self._latest_step[calls] = step
            self._steps_with[calls] += 1
        pattern = [1 if size == 1 else _VARIES for size in shape]
        if len(shape) > 1:  # the first is the batch, and an epoch's last batch may hold one item
            pattern[0] = _VARIES
        name, known = _with_sizes(calls.name, pattern), self._sizes[calls]
        if name not in known and len(known) >= MAX_SHAPES:
            name, sizes = _with_sizes(calls.name, [_OTHER_SHAPES]), [_OTHER_SHAPES]
        if known.setdefault(name, sizes) != sizes:
            known[name] = [
                old if old == new else _VARIES for old, new in zip(known[name], sizes, strict=True)
            ]
        if name not in self.sizes:
            self.sizes[name] = Sizes(tuple(shape))
        self.sizes[name].begin_call(shape)
        return Label(name, kind=Kind("shape"))

    def of_evaluations(self) -> set[str]:
        """The patterns of the models that also train."""
        found = set[str]()
        for calls, patterns in list(self._sizes.items()):
            if calls.is_evaluation and _Calls(calls.model, is_evaluation=False) in self._sizes:
                found.update(patterns)
        return found

    def between_steps(self) -> set[str]:
        """Those evaluations that are no part of a step. A pass that each step makes, as in DPO, is one."""
        found = self.of_evaluations()
        for calls, steps in list(self._steps_with.items()):
            steps_of_training = self._steps_with[_Calls(calls.model, is_evaluation=False)]
            if calls.is_evaluation and steps > max(_NEARLY_ALL * steps_of_training, _TOO_FEW_TO_TELL):
                found.difference_update(list(self._sizes[calls]))
        return found

    def activity_of(self, patterns: set[str]) -> Literal["training", "evaluation"] | None:
        """None if the calls of these patterns do both, or the job does only one."""
        evaluations = self.of_evaluations()
        if not evaluations or not patterns:
            return None
        if patterns <= evaluations:
            return "evaluation"
        return "training" if patterns.isdisjoint(evaluations) else None

    def notes(self) -> Iterator[str]:
        for name, shown in self._names_shown().items():
            if (sizes := self.sizes.get(name)) and sizes.vary:
                yield (
                    f"The input of {shown[-1]} varies from {list(sizes.smallest)} to {list(sizes.largest)}."
                    " ~ marks costs that are scaled from a measured call to the mean size."
                )

    def _names_shown(self) -> dict[str, tuple[str, ...]]:
        """For the name of each pattern: that of the whole, and then its own if the whole has several."""
        shown: dict[str, tuple[str, ...]] = {}
        for calls, patterns in list(self._sizes.items()):
            also_trains = _Calls(calls.model, is_evaluation=False) in self._sizes
            whole = calls.name if also_trains else calls.model
            for name, sizes in list(patterns.items()):
                shown[name] = (whole, _with_sizes(whole, sizes)) if len(patterns) > 1 else (whole,)
        return shown

    def shown_paths(self, summaries: Sequence[Summary]) -> dict[RangePath, RangePath]:
        """A model with one pattern goes by its plain name. Several lie under a row for the whole."""
        names_shown, paths = self._names_shown(), dict[RangePath, RangePath]({(): ()})
        for summary in summaries:
            kind, names = summary.title.kind, summary.path[-1:]
            if kind.role == "shape":
                suffix = suffix_of(kind.phase)
                stem = summary.title.name.removesuffix(suffix)
                names = tuple(name + suffix for name in names_shown.get(stem, [stem]))
            paths[summary.path] = (*paths[summary.path[:-1]], *names)
        return paths

    def with_whole_models(self, rows: Sequence[Row], shown: Mapping[RangePath, RangePath]) -> tuple[Row, ...]:
        by_path = defaultdict[RangePath, list[Row]](list)
        for row in rows:
            path = shown.get(row.path, row.path)
            if row.kind != "shape":
                by_path[path].append(row)
                continue
            whole = dataclasses.replace(row, kind="range")
            if path[:-1] == shown[row.path[:-1]]:
                by_path[path].append(whole)
            else:
                model = path[-2].removesuffix(suffix_of(row.phase))
                by_path[path[:-1]].append(without_own_work(whole))
                by_path[path].append(dataclasses.replace(row, parts=((model,),)))
        return with_shares([merge_rows(by_path[path], path) for path in in_tree_order(by_path)])
