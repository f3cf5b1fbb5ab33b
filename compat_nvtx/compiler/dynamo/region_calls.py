"""Track the ranges inside each call of a ``nested_compile_region`` while Dynamo traces one frame."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..plan import outcome, sharing, tags
from .decorated import WRAPPER_FILE
from .frame_code import Binding, FrameCode


class RegionCalls:
    """Records which ranges surround each node of a region, separately for each call.

    Dynamo reuses one subgraph for many calls, but their range names can differ. ``Trace`` reports scopes and
    nodes here, and the result is stored on each call node for ``sharing.share_regions``.
    """

    def __init__(self, output: Any, code: FrameCode, instances: Iterator[int]) -> None:
        self._output, self._code, self._instances = output, code, instances
        self._bindings: dict[int, Binding] = {}
        self._computed: set[int] = set()
        """The scopes whose names were put together while tracing, and are not written out in the source."""
        self._bodies: dict[Any, Any] = {}
        """Maps each tracer to the subgraph that was most recently traced inside it."""
        self._insides: dict[Any, sharing.Inside] = {}
        """Maps the graph traced for one call to the places of the region's nodes in that call."""
        self._repeated: sharing.Inside | None = None

    def note_scope(self, scope: tags.Scope, binding: Binding, tx: Any) -> None:
        """Record a new scope. ``tx`` is the translator of its ``with`` statement, if it has one."""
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
        """Match the ranges in ``body``, traced for this call, to the nodes of the graph really called.

        Dynamo calls an earlier graph instead of ``body`` if the two are identical.
        """
        called, around = self._output.nn_modules[call.args[0].target].graph, sharing.path_of(call)
        places = (sharing.place_of(node, around) for node in sharing.work_of(body))
        self._insides[body] = dict(zip(sharing.work_of(called), places, strict=True))
        return self._insides[body]

    def repeat(self, body: Any, move: Callable[[Any], Any], *, is_guarded: bool, in_checkpoint: bool) -> None:
        """Give the next call the ranges of the call that traced ``body``, with names from moved sources.

        Unless ``is_guarded`` is set, the constants that a name was built from may have changed.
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
