"""The names that ``run --auto`` gives a model for each shape of its input."""

import re
from collections.abc import Sequence

from ..listeners.totals.sums import Summary
from .folding import without_suffix

MAX_SHAPES = 8
_SHAPE = re.compile(r" \[(other shapes|[\d, ]*)\]$")
_names_by_model: dict[str, set[str]] = {}


def with_shape(model: str, shape: Sequence[int] | None) -> str:
    names = _names_by_model.setdefault(model, set())
    name = model if shape is None else f"{model} {list(shape)}"
    if name not in names and len(names) >= MAX_SHAPES:
        name = f"{model} [other shapes]"
    names.add(name)
    return name


def without_shape(name: str) -> str:
    return _SHAPE.sub("", name)


def without_sole_shapes(summaries: Sequence[Summary]) -> list[Summary]:
    """A model that has had one shape of input goes by its plain name."""
    plain = {next(iter(names)): model for model, names in _names_by_model.items() if len(names) == 1}

    def rename(name: str) -> str:
        stem, suffix = without_suffix(name)
        return plain.get(stem, stem) + suffix

    renamed = [each._replace(path=tuple(map(rename, each.path))) for each in summaries]
    return renamed if len({each.path for each in renamed}) == len(renamed) else list(summaries)
