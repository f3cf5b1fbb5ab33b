"""Which ranges each call of a ``nested_compile_region`` has inside it, while Dynamo traces one frame."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..plan import outcome, sharing, tags
from .decorated import WRAPPER_FILE
from .frame_code import Binding, FrameCode


class RegionCalls:
    def __init__(self, output: Any, code: FrameCode, instances: Iterator[int]) -> None:
        self._output, self._code, self._instances = output, code, instances
        self._bindings: dict[int, Binding] = {}
        self._computed: set[int] = set()
        """The scopes whose names were put together while tracing, and are not written out in the source."""
        self._bodies: dict[Any, Any] = {}
        """For a tracer, the graph of the latest subgraph that it has traced."""
        self._insides: dict[Any, sharing.Inside] = {}
        """The places of a region's nodes, by the graph that was traced for one of its calls."""
        self._repeated: sharing.Inside | None = None

    def note_scope(self, scope: tags.Scope, binding: Binding, tx: Any) -> None:
        """``tx`` is the translator of the ``with``, if the scope has one."""
        self._bindings[scope.instance] = binding
        if scope.slot is None and scope.label:
            code = tx and tx.f_code
            if not code or not (code.co_filename == WRAPPER_FILE or scope.label.name in code.co_consts):
                self._computed.add(scope.instance)

    def note_node(self, node: Any) -> None:
        tracer = self._output.current_tracer
        self._bodies[tracer.parent] = tracer.graph
        body = self._bodies.pop(tracer, None)
        if sharing.is_region_call(node):
            repeated, self._repeated = self._repeated, None
            node.meta[sharing.INSIDE] = self._inside(node, body) if repeated is None and body else repeated

    def _inside(self, call: Any, body: Any) -> sharing.Inside:
        """Dynamo has traced ``body`` for this call, but calls an earlier graph if that is equal to it."""
        called, around = self._output.nn_modules[call.args[0].target].graph, sharing.path_of(call)
        places = (sharing.place_of(node, around) for node in sharing.work_of(body))
        self._insides[body] = dict(zip(sharing.work_of(called), places, strict=True))
        return self._insides[body]

    def repeat(self, body: Any, move: Callable[[Any], Any], *, is_guarded: bool, in_checkpoint: bool) -> None:
        """The next call has the ranges of the call that traced ``body``, with names from other sources.

        Unless it ``is_guarded``, the constants that a name was made of may have changed.
        """

        @functools.cache
        def again(scope: tags.Scope) -> tags.Scope:
            instance = next(self._instances)
            if not is_guarded and scope.instance in self._computed:
                outcome.cannot_follow("a region with a reuse_hash_fn makes a name of its constants")
                return tags.Scope(instance, None, None)
            binding = self._code.rebind(self._bindings.get(scope.instance, Binding(scope.label)), move)
            self._bindings[instance] = binding
            found = scope._replace(instance=instance, slot=self._code.slot_of(binding))
            return found._replace(in_checkpoint=True) if in_checkpoint else found

        def repeated(inside: sharing.Inside) -> sharing.Inside:
            return {
                node: sharing.Place(tuple(map(again, path)), None if further is None else repeated(further))
                for node, (path, further) in inside.items()
            }

        self._repeated = repeated(self._insides.get(body, {}))
