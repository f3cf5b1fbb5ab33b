"""Group a model's calls into rows, separating evaluation from training and decode from prefill.

Different sizes alone do not make a new group. Calls are grouped by their pattern: which dimensions of the
first input are 1, as the sequence length is in a decode step.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import torch

from ....kinds import Kind, RangePath, suffix_of
from ....labels import Label
from ....listeners.nvtx.emitters import emitter_for_label
from ....util.weak import WeakTable
from ...record.merging import merge_rows, without_own_work
from ...record.rows import Row, in_tree_order, with_shares
from ..step_log import Activity
from ..totals.sums import Summary
from . import training

MAX_SHAPES = 4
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


class Pattern:
    """The calls of one model whose first input has a size of 1 in the same dimensions."""

    def __init__(self, name: str, shape: list[object], *, holds_tokens: bool) -> None:
        self.emitter, self.holds_tokens = emitter_for_label(Label(name, kind=Kind("shape"))), holds_tokens
        self.shape = shape
        """This is the first input's shape, with ``*`` for each dimension that has varied."""
        self.latest: tuple[int, ...] | None = None
        """These are the dimensions of all tensor inputs of the latest call."""
        self.varies = False


class Shapes:
    """The patterns of each model's calls. ``--auto`` gives each pattern its own row.

    The model hook reports every call to ``note_call``. ``snapshot`` then uses it to rename and group the
    rows, and ``Collected`` to tell whether the inputs varied.
    """

    def __init__(self) -> None:
        self._sizes = defaultdict[_Calls, dict[str, Pattern]](dict)
        self.patterns: dict[str, Pattern] = {}
        self.models = WeakTable[object, None]()
        self._latest: tuple[object, Pattern, tuple[int, ...]] | None = None

    def note_call(
        self, model: object, name: str, tensors: Sequence[torch.Tensor], *, is_evaluation: bool
    ) -> tuple[Pattern, tuple[int, ...]]:
        """Return the call's pattern, and the dimensions of all its tensor inputs."""
        shapes = training.shapes_of(tensors)
        key = id(model), name, is_evaluation, shapes
        if self._latest is None or self._latest[0] != key or model not in self.models:
            self.models.setdefault(model, None)
            pattern = self._pattern(_Calls(name, is_evaluation), shapes[0] if shapes else (), tensors)
            sizes = tuple(itertools.chain(*shapes))
            pattern.varies |= pattern.latest not in (None, sizes)
            pattern.latest, self._latest = sizes, (key, pattern, sizes)
        return self._latest[1:]

    def _pattern(self, calls: _Calls, shape: Sequence[int], tensors: Sequence[torch.Tensor]) -> Pattern:
        ones, sizes = [1 if size == 1 else _VARIES for size in shape], list[object](shape)
        if len(shape) > 1:  # the first is the batch, and an epoch's last batch may hold one item
            ones[0] = _VARIES
        name, known = _with_sizes(calls.name, ones), self._sizes[calls]
        if name not in known and len(known) >= MAX_SHAPES:
            name, sizes = _with_sizes(calls.name, [_OTHER_SHAPES]), [_OTHER_SHAPES]
        if name not in known:
            holds_tokens = len(sizes) == 2 and training.holds_tokens(tensors[0])
            known[name] = self.patterns[name] = Pattern(name, sizes, holds_tokens=holds_tokens)
        pattern = known[name]
        pattern.shape = [
            old if old == new else _VARIES for old, new in zip(pattern.shape, sizes, strict=True)
        ]
        return pattern

    def varying(self) -> set[str]:
        return {name for name, pattern in self.patterns.copy().items() if pattern.varies}

    def forget_variation(self) -> None:
        for pattern in self.patterns.values():
            pattern.varies = False

    def patterns_of(self, activities: Collection[Activity]) -> set[str]:
        """Return the names of the evaluation patterns of these activities' models."""
        return {name for each in activities for name in list(self._sizes.get(_Calls(each.model, True), ()))}

    def of_generation(self) -> tuple[list[str], list[str]]:
        """Return the names of the prefill patterns and those of the decode patterns."""
        of_tokens = {name: each for name, each in self.patterns.copy().items() if each.holds_tokens}
        decodes = [name for name, pattern in of_tokens.items() if pattern.shape[1] == 1]
        return [name for name in of_tokens if name not in decodes], decodes

    def of_evaluations(self) -> set[str]:
        """Return the evaluation patterns of the models that also train."""
        found = set[str]()
        for calls, patterns in list(self._sizes.items()):
            if calls.is_evaluation and _Calls(calls.model, is_evaluation=False) in self._sizes:
                found.update(patterns)
        return found

    def activity_of(self, patterns: set[str]) -> Literal["training", "evaluation"] | None:
        """Return whether these patterns are all training or all evaluation.

        Return None if they are mixed or empty, or if no model both trains and evaluates.
        """
        evaluations = self.of_evaluations()
        if not evaluations or not patterns:
            return None
        if patterns <= evaluations:
            return "evaluation"
        return "training" if patterns.isdisjoint(evaluations) else None

    def _names_shown(self) -> dict[str, tuple[str, ...]]:
        """Map each pattern to its model's shown name, followed by its own if the model has several."""
        shown: dict[str, tuple[str, ...]] = {}
        for calls, patterns in list(self._sizes.items()):
            also_trains = _Calls(calls.model, is_evaluation=False) in self._sizes
            whole = calls.name if also_trains else calls.model
            for name, pattern in list(patterns.items()):
                shown[name] = (whole, _with_sizes(whole, pattern.shape)) if len(patterns) > 1 else (whole,)
        return shown

    def shown_paths(self, summaries: Sequence[Summary]) -> dict[RangePath, RangePath]:
        """Map each measured path to the path under which the report shows it.

        A model with one pattern is shown by its plain name. Several patterns are nested under a model row.
        """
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
        """Move the rows to their shown paths, and add a total row for each model with several patterns."""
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
