"""Pair a label with the NVTX functions that emit it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ...kinds import ORDINARY, Title
from ...labels import Label


@dataclasses.dataclass(slots=True)
class Events:
    """The NVTX functions for one label, with their arguments already bound."""

    push: Callable[[], object]
    pop: Callable[[], object]
    start: Callable[[], object]
    end: Callable[[Any], object]
    mark: Callable[[], object]


# `bool` takes one argument or none, does nothing, and is much quicker at it than a Python function.
SILENT = Events(bool, bool, bool, bool, bool)


class Emitter:
    """A range's label together with its NVTX functions.

    Every ``Call`` refers to one, and listeners read the range's name from it. It has no per-call state, so
    one emitter serves all threads and nesting depths.
    """

    __slots__ = ("events", "is_profiled", "label", "name", "title")

    def __init__(self, label: Label, events: Events, *, is_profiled: bool = True) -> None:
        self.label, self.name, self.events = label, label.shown_name, events
        self.title = Title(self.name, label.kind or ORDINARY)
        self.is_profiled = is_profiled
        """This is false for a range that already reaches ``torch.profiler`` in another way."""
