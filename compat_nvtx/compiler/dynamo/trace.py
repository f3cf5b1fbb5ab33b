"""Track the open ranges while Dynamo traces one frame, and tag the nodes with them."""

import inspect
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ...internals.fallbacks import failures
from ..plan import frames, outcome, tags
from ..plan.resumed import call_in_range
from .bytecode import Invoke
from .decorated import WRAPPER_FILE
from .frame_code import Binding, FrameCode
from .region_calls import RegionCalls

_ATTRIBUTE = "_compat_nvtx_trace"
# Dynamo takes up to this many Python frames to trace one call of ours, such as a decorator's wrapper.
_FRAMES_PER_RANGE = 25
_UNBALANCED = (
    "a range is opened and not closed, or the reverse, in a backward function, a branch or a loop's body"
)


class OpenScope(NamedTuple):
    """A range that is open at the current point of the trace."""

    kind: frames.Kind
    scope: tags.Scope
    binding: Binding
    region: Any
    generator: Any
    """The translator of the generator that entered it: only that generator's nodes are inside."""
    entered_by: Any


class Trace:
    """Our tracing state for one Dynamo ``OutputGraph``.

    Range variables and module calls open and close scopes here. The patches in ``tracing`` call ``tag`` for
    each new node, and ``prepare_graph`` when the graph ends. ``code`` collects the bytecode that runs around
    the graph. Use ``Trace.of`` to get or create the instance for a graph.
    """

    def __init__(self, output: Any) -> None:
        self._output = output
        self.code = FrameCode(output)
        self.has_true_tags = False
        """Whether tracing reached the end of the graph without a failure, so that the tags can be trusted."""
        self.is_finished = False
        self._instances = itertools.count(0 if self.code.exists else tags.FIRST_EXPORTED)
        self._open: list[OpenScope] = []
        self._is_used = False
        self._tag: str | None = None
        self._closed_in: Counter[Any] = Counter()
        self._adopted: dict[tuple[Any, int], int] = {}
        self.regions = RegionCalls(output, self.code, self._instances)
        self._failures_before = failures()
        self._recursion_limit = sys.getrecursionlimit()

    @staticmethod
    def find(output: Any) -> "Trace | None":
        found: Trace | None = vars(output).get(_ATTRIBUTE)
        return found

    @staticmethod
    def of(output: Any) -> "Trace":
        if (trace := Trace.find(output)) is None:
            setattr(output, _ATTRIBUTE, trace := Trace(output))
            output.add_cleanup_hook(trace._clean_up)
        return trace

    def enter(self, binding: Binding, kind: frames.Kind, tx: Any = None) -> OpenScope:
        if outcome.TOO_OLD:
            outcome.warn_missing(outcome.TOO_OLD)
        scope = tags.Scope(
            next(self._instances),
            self.code.slot_of(binding),
            binding.label and binding.label.portable(),
            self.is_in_checkpoint(),
        )
        entry = OpenScope(kind, scope, binding, self._region(), tx if _is_free_generator(tx) else None, tx)
        self._open.append(entry)
        self.regions.note_scope(scope, binding, tx)
        self._tag, self._is_used = None, True
        # A recursion that Dynamo can follow without ranges must not overflow with them.
        sys.setrecursionlimit(
            max(sys.getrecursionlimit(), self._recursion_limit + _FRAMES_PER_RANGE * len(self._open))
        )
        return entry

    def leave(self, entry: OpenScope) -> None:
        self._open = [each for each in self._open if each is not entry]
        self._tag = None

    def close(self, kind: frames.Kind, binding: Binding | None = None) -> None:
        """Handle a pop, or an explicit ``__exit__`` call on the range of ``binding``."""
        region = self._region()
        mine = (
            each for each in reversed(self._open) if each.kind == kind and binding in (None, each.binding)
        )
        entry = next(mine, None)
        if region is not (entry.region if entry else self._output.root_tracer):
            outcome.cannot_follow(_UNBALANCED)
            # A backward function runs later, so it cannot close the range. Only one of several branches runs,
            # so the first branch closes the range for all of them.
            most = max(self._closed_in.values(), default=0)
            self._closed_in[region] += 1
            if _is_autograd_function(region) or self._closed_in[region] <= most:
                return
        if entry is not None:
            self.leave(entry)
        elif self.code.exists:
            taken = (
                Invoke(frames.take_pushed)
                if binding is None
                else Invoke(frames.take_entered, [binding.emitter()])
            )
            entry = self.enter(self.code.bind(None, taken, is_object=True), kind)
            self.leave(entry)
            # The range was opened before this frame, so every node so far ran inside it.
            for node in () if outcome.TOO_OLD else self._nodes():
                paths = tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE))
                node.meta[tags.KEY] = tags.encode((entry.scope, *path) for path in paths)

    def _region(self) -> Any:
        """Return the tracer of the innermost code that may run later, repeatedly or not at all.

        That is a subgraph such as a branch, a loop body or a custom backward, or else the root tracer. Ranges
        that a finished subgraph left open are dropped here, with a warning.
        """
        tracers = list(_self_and_parents(self._output.current_tracer))
        for entry in self._open:
            if entry.region not in tracers:
                outcome.cannot_follow(_UNBALANCED)
                self.leave(entry)
        # An autograd function's forward runs inline. Its backward is traced as a child of the forward.
        return next(
            each for each in tracers if not _is_autograd_function(each) or _is_autograd_function(each.parent)
        )

    def tag(self, node: Any) -> None:
        """Tag a new node with the open ranges, nesting inside them any tag that it already has."""
        if outcome.TOO_OLD or not node.op.startswith("call_"):
            # An input inherits the tag of the line that first uses it.
            node.meta.pop(tags.KEY, None)
            return
        if self._region() is self._output.root_tracer:
            self._closed_in.clear()
        if self._tag is None or any(entry.generator for entry in self._open):
            running = list(_self_and_parents(self._output.current_tx))
            inside = (entry for entry in self._open if entry.generator is None or entry.generator in running)
            self._tag = tags.encode([tuple(entry.scope for entry in inside)])
        if tags.KEY in node.meta:
            (outer,) = tags.decode(self._tag)
            node.meta[tags.KEY] = tags.encode(
                (*outer, *self._adopt(path)) for path in tags.decode(node.meta[tags.KEY])
            )
            self._is_used = True
        elif self._is_used:
            node.meta[tags.KEY] = self._tag
        self.regions.note_node(node)

    def is_in_checkpoint(self) -> bool:
        return any(map(_is_checkpoint, _self_and_parents(self._output.current_tracer)))

    def _adopt(self, path: tags.Scopes) -> Iterator[tags.Scope]:
        """Renumber scopes that Dynamo copied from an exported module or a backward graph for this trace."""
        tx = self._output.current_tx
        for scope in path:
            if scope.parameter_of < 0:  # each pass of compiled autograd gives its argument
                yield scope
                continue
            if scope.label is None:  # its slot belongs to another frame
                outcome.cannot_follow("a graph is compiled again, without the frame that knew its names")
                continue
            # A branch inside the module reuses the instance numbers of its caller.
            keys = ((each, scope.instance) for each in _self_and_parents(tx))
            key = next((key for key in keys if key in self._adopted), (tx, scope.instance))
            if key not in self._adopted:
                self._adopted[key] = next(self._instances)
            yield tags.Scope(self._adopted[key], None, scope.label, is_gradient=scope.is_gradient)

    def _nodes(self) -> Iterator[Any]:
        subgraphs = (
            each for each in self._output.nn_modules.values() if isinstance(each, torch.fx.GraphModule)
        )
        unfinished = (tracer.graph.nodes for tracer in _self_and_parents(self._output.current_tracer))
        nodes = itertools.chain(*unfinished, *map(tags.nodes_of, subgraphs))
        return (node for node in nodes if node.op.startswith("call_"))

    def prepare_graph(self) -> bool:
        """Finalize the tags and emit the frame's entry code. Return whether any op is inside a range."""
        if not self._is_used or failures() > self._failures_before:
            return False
        self._region()
        last = self._output.current_tx
        if last.f_code is call_in_range.__code__:
            # The module will be called eagerly, and open its range itself.
            self._open = [entry for entry in self._open if entry.entered_by is not last]
        self.code.begin(
            [entry[:3] for entry in self._open if entry.generator is None and entry.kind != "module"]
        )
        nodes = list(self._nodes())
        has_work = any(node.meta.get(tags.KEY, tags.OUTSIDE) != tags.OUTSIDE for node in nodes)
        for node in () if outcome.TOO_OLD else nodes:
            if has_work or self.code.inherits:
                # Nodes traced before the first range have no tag yet.
                node.meta.setdefault(tags.KEY, tags.OUTSIDE)
            else:
                node.meta.pop(tags.KEY, None)
        self.has_true_tags = True
        return has_work

    def _clean_up(self) -> None:
        sys.setrecursionlimit(self._recursion_limit)


def _self_and_parents(inner: Any) -> Iterator[Any]:
    """Yield a translator or tracer, followed by its ancestors."""
    while inner is not None:
        yield inner
        inner = getattr(inner, "parent", None)


def _traced_for(tracer: Any) -> object:
    """Return the op whose subgraph ``tracer`` builds. It is None for the root, and for a tensor's hook."""
    return tracer.source_fn_stack[-1][1] if tracer.parent and tracer.source_fn_stack else None


def _is_autograd_function(tracer: Any) -> bool:
    return _traced_for(tracer) == "autograd.Function"


def _is_checkpoint(tracer: Any) -> bool:
    return "checkpoint" in str(_traced_for(tracer)).lower()


def _is_free_generator(tx: Any) -> bool:
    """Return whether ``tx`` traces an ordinary generator, whose ranges do not cover its caller.

    A ``@contextmanager`` generator does not count, since its ranges are meant to cover the caller.
    """
    if tx is None or not tx.f_code.co_flags & inspect.CO_GENERATOR:
        return False
    return tx.f_code.co_filename == WRAPPER_FILE or "contextlib" not in tx.parent.f_code.co_filename
