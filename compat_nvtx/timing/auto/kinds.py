"""The kinds of call that a model's rows tell apart: evaluation from training, and decode from prefill.

Sizes alone make no kind. A kind is a pattern of which dimensions are 1, such as the length of a decode step.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from ...listeners.open_ranges.calls import RangePath
from ..folding import without_suffix
from ..rows import Row, in_tree_order, with_shares
from ..summing import as_one, without_own_work

MAX_KINDS = 4
_EVALUATION = " (eval)"
_SHAPE = re.compile(r" \[(other shapes|[\d*, ]*)\]$")
_sizes: defaultdict[tuple[str, bool], dict[str, list[object]]] = defaultdict(dict)
"""For a model and whether it evaluates, the name of each kind and its sizes, with * for one that varies."""


def name_of_call(model: str, shape: Sequence[int] | None, *, is_evaluation: bool) -> str:
    kinds, sizes = _sizes[model, is_evaluation], list[object](shape or ())
    # The first of several dimensions is the batch, and an epoch's last batch may hold one item.
    pattern = [1 if size == 1 and (index or not sizes[1:]) else "*" for index, size in enumerate(sizes)]
    name = f"{model}{_EVALUATION * is_evaluation} {_written(pattern)}"
    if name not in kinds and len(kinds) >= MAX_KINDS:
        name, sizes = f"{model}{_EVALUATION * is_evaluation} [other shapes]", ["other shapes"]
    if kinds.setdefault(name, sizes) != sizes:
        kinds[name] = [size if size == other else "*" for size, other in zip(kinds[name], sizes, strict=True)]
    return name


def _written(sizes: Sequence[object]) -> str:
    return f"[{', '.join(map(str, sizes))}]"


def without_shape(name: str) -> str:
    stem, suffix = without_suffix(name)
    return _SHAPE.sub("", stem) + suffix


def has_a_shape(name: str) -> bool:
    """Whether it is the name of one kind of a model's calls."""
    return without_shape(name) != name


def _names_shown() -> dict[str, tuple[str, ...]]:
    """For the name of each kind: that of the whole, and then its own if the whole has several."""
    shown: dict[str, tuple[str, ...]] = {}
    for (model, is_evaluation), kinds in list(_sizes.items()):
        whole = model + _EVALUATION * (is_evaluation and (model, False) in _sizes)
        for name, sizes in list(kinds.items()):
            shown[name] = (whole, f"{whole} {_written(sizes)}") if len(kinds) > 1 else (whole,)
    return shown


def shown_paths() -> Callable[[RangePath], RangePath]:
    """A model with one kind of call goes by its plain name. Several lie under a row for the whole."""
    shown = _names_shown()

    @functools.cache
    def shown_path(path: RangePath) -> RangePath:
        if not path:
            return ()
        stem, suffix = without_suffix(path[-1])
        return *shown_path(path[:-1]), *(name + suffix for name in shown.get(stem, [stem]))

    return shown_path


def with_whole_models(rows: Sequence[Row]) -> tuple[Row, ...]:
    shown, by_path = shown_paths(), defaultdict[RangePath, list[Row]](list)
    for row in rows:
        path = shown(row.path)
        if path[:-1] != shown(row.path[:-1]):
            by_path[path[:-1]].append(without_own_work(row))
        by_path[path].append(row)
    return with_shares([as_one(by_path[path], path) for path in in_tree_order(by_path)])
