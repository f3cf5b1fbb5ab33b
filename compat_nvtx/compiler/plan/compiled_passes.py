"""Find the ranges of a backward pass that runs under compiled autograd.

One compiled graph serves every backward pass with the same structure, whatever ranges the forward pass had.
So its tags hold parameters (see ``sharing.py``), and each pass looks up the ranges of its own autograd nodes.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from itertools import starmap
from typing import Any

from ...internals import autograd, autograd_graph
from ...labels import Label
from ...listeners.backward.forward_log import ForwardInterval, intervals_of
from ...listeners.nvtx.emitters import emitter_for_label
from ...listeners.open_ranges.emitter import Emitter
from ...listeners.open_ranges.registry import registry
from ...settings import SETTINGS
from . import sharing, tags
from .frames import Frame
from .targets import Slots, shown

Place = tuple[int, tags.Scopes]
"""An autograd node's position in the pass and, if it runs a compiled graph, the scopes inside that graph."""

_FIRST_INSTANCE = 3 * tags.FIRST_EXPORTED
_places: dict[int, list[Place]] = {}


def register(places: list[Place]) -> int:
    """Record the place that each parameter of a graph stands for, and return the graph's shared-code id.

    The id is negative, which is how the runtime recognizes compiled autograd.
    """
    _places[number := -sharing.number_for(places)] = places
    return number


class CompiledPass:
    """The state of one backward pass under compiled autograd.

    Generated code calls ``with_arguments`` to replace the parameters in its tags with the ranges in which
    this pass's autograd nodes were created.
    """

    def __init__(self, start: autograd.PassStart) -> None:
        self._start = start
        self.frame = Frame()
        """This lets timing count an interrupted range as one call, even if a hook breaks the graph."""
        self.frame.is_timed = registry.is_timing
        self._emitters: dict[object, tuple[int, Emitter]] = {}
        """Maps each range call to its number and its emitter."""
        self._paths: dict[int, list[list[tuple[int, bool]]]] = {}

    @functools.cached_property
    def nodes(self) -> list[Any]:
        return autograd_graph.compiled_order(self._start.outputs, self._start.inputs, self._start.accumulates)

    def with_arguments(self, slots: Slots, number: int) -> Slots:
        """Return ``slots`` with this pass's ranges as the arguments for the graph with id ``number``."""
        if number not in self._paths:
            intervals = intervals_of([autograd_graph.number_of(node) for node in self.nodes])
            self._paths[number] = [
                self._path(intervals[at], self.nodes[at], path) for at, path in _places[number]
            ]

        def scope(call: int, again: bool) -> tags.Scope:
            slot = len(slots.emitters) + call
            return tags.Scope(_FIRST_INSTANCE + call, slot, None, in_checkpoint=again, is_gradient=not again)

        given = (sharing.holding(starmap(scope, path)) if path else None for path in self._paths[number])
        emitters = (*slots.emitters, *(emitter for _, emitter in self._emitters.values()))
        return slots._replace(emitters=emitters, call=tags.encode([(sharing.holding(given),)]))

    def _path(
        self, interval: ForwardInterval | None, node: Any, inside: tags.Scopes
    ) -> list[tuple[int, bool]]:
        """Return ``(call number, is recomputed by a checkpoint)`` for each range around a backward op.

        The eager ranges in which ``node`` was created come first, then the compiled ones of ``inside``.
        """
        frame = autograd.saved_on(node) or Frame()
        found = (
            [(self._number(each.pieces or each, each.emitter), False) for each in interval.path()]
            if interval
            else []
        )
        for scope in shown(inside, frame.slots()):
            emitter = emitter_for_label(frame.slots().label_of(scope) or Label(None))
            found.append((self._number(frame.pieces(scope[:2]), emitter), scope.in_checkpoint))
        return found

    def _number(self, call: object, emitter: Emitter) -> int:
        return self._emitters.setdefault(call, (len(self._emitters), emitter))[0]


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


autograd.wrap_each_pass(_following)
