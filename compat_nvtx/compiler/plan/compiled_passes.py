"""The ranges of a backward pass that compiled autograd runs.

One compiled graph serves every pass of the same form, whichever ranges its forward pass had. So its tags
hold parameters, and each pass looks up the ranges of its own nodes.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

from ...internals import autograd, autograd_graph
from ...listeners.backward.forward_log import Finder
from ...listeners.open_ranges.audience import audience
from ...settings import SETTINGS
from . import sharing, tags
from .frames import Frame
from .targets import shown

Place = tuple[int, tags.Scopes]
"""The position of one of autograd's nodes in the pass. If that runs a compiled graph, also a path in that."""

_FIRST_INSTANCE = 3 * tags.FIRST_EXPORTED
_places: dict[int, list[Place]] = {}


def register(places: list[Place]) -> int:
    """Returns the number of the code that has a parameter for each of these. It is below zero."""
    _places[number := -sharing.number_for(places)] = places
    return number


class CompiledPass:
    def __init__(self, start: autograd.PassStart) -> None:
        self._start = start
        self.frame = Frame()
        """It joins the pieces of a call, also across the graph breaks that a hook causes."""
        self.frame.is_timed = audience.is_timing
        self._instances: dict[object, int] = {}
        self._calls: dict[int, str] = {}

    @functools.cached_property
    def nodes(self) -> list[Any]:
        return autograd_graph.compiled_order(self._start.outputs, self._start.inputs, self._start.accumulates)

    def call(self, number: int) -> str:
        """The tag that holds this pass's arguments for the code with that number."""
        if number not in self._calls:
            finder = Finder(max(map(autograd_graph.number_of, self.nodes), default=0))
            paths = (self._path(finder, self.nodes[position], path) for position, path in _places[number])
            given = (sharing.holding(path) if path else None for path in paths)
            self._calls[number] = tags.encode([(sharing.holding(given),)])
        return self._calls[number]

    def _path(self, finder: Finder, node: Any, inside: tags.Scopes) -> tags.Scopes:
        stretch, frame = finder.find(autograd_graph.number_of(node)), autograd.saved_on(node) or Frame()
        found: list[tuple[object, Any, bool]] = [
            (each.pieces or each, each.emitter.label.portable(), False)
            for each in (stretch.path() if stretch else ())
        ]
        found += [
            (frame.pieces(scope[:2]), frame.slots().label_of(scope), scope.in_checkpoint)
            for scope in shown(inside, frame.slots())
        ]
        return tuple(
            tags.Scope(self._instance(call), None, label, in_checkpoint=again, is_gradient=not again)
            for call, label, again in found
        )

    def _instance(self, call: object) -> int:
        return self._instances.setdefault(call, _FIRST_INSTANCE + len(self._instances))


_running: contextvars.ContextVar[CompiledPass | None] = contextvars.ContextVar("compiled_pass", default=None)
running = _running.get


@contextlib.contextmanager
def _following(start: autograd.PassStart) -> Iterator[None]:
    is_followed = SETTINGS.backward and autograd_graph.is_compiled_by_autograd()
    token = _running.set(CompiledPass(start) if is_followed else None)
    try:
        yield
    finally:
        _running.reset(token)


autograd.around_each_pass.append(_following)
