"""Tag nodes under non-strict export and ``make_fx``, which run the Python code and so enter real ranges."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ...internals import autograd, autograd_graph
from ...internals.fallbacks import warning_on_failure
from ...internals.flags import is_exporting, is_in_a_compilation
from ...internals.patches import Hook, Instead, Through, around
from ...internals.skip_dynamo import never_compiled
from ...listeners.open_ranges.calls import Call, calls_since, next_order
from ...listeners.open_ranges.registry import Listener, registry
from ...settings import SETTINGS
from ...util.weak import WeakTable
from ..plan import module_ranges, tags
from ..plan.outcome import cannot_follow

_TRACER = "torch.fx.experimental.proxy_tensor:PythonKeyTracer"
_STAGE = "export"
# Instance numbers start here so that they do not collide with those in a graph that is being retraced.
_FIRST_INSTANCE = 2 * tags.FIRST_EXPORTED


class _Tracing(Listener):
    """The tagging state of one ``make_fx`` or non-strict export trace.

    It tags each new node with the ranges opened since tracing began. It is registered as a listener only so
    that compiled code that runs during the trace keeps track of its open ranges.
    """

    def __init__(self) -> None:
        self.order = next_order()
        """The point at which tracing began. Ranges opened earlier are not part of the model."""
        self.instances: dict[object, int] = {}
        self.forward: dict[int, str | None] = {}
        """Maps each autograd node's sequence number to the tag of the op that created it."""
        self.frames = self.depth = 0
        """The number of top-level graphs interpreted so far, and the nesting depth of the running nodes."""
        self.untagged: list[Any] = []
        self.retraces_tags = self.has_ranges = False
        self.is_in_own_pass = False
        """Whether the traced code itself is running a backward pass. AOTAutograd's is tagged later."""
        self.inside: list[tags.Scopes] = [()]
        """The ranges of the node being interpreted. They come from its tag and are not open in Python."""

    def tag(self, node: Any) -> None:
        self.retraces_tags |= tags.KEY in node.meta
        scopes = tuple(scope for call in calls_since(self.order) for scope in self._scopes(call))
        own = node.meta.get(tags.KEY, tags.OUTSIDE)
        if scopes or any(self.inside):
            self.has_ranges = True
            node.meta[tags.KEY] = tags.encode(
                tuple(dict.fromkeys((*path, *scopes, *more)))
                for path in tags.decode(own)
                for more in self.inside
            )
        if SETTINGS.backward:
            self._follow_autograd(node)
        if not (self.retraces_tags or tags.KEY in node.meta):
            self.untagged.append(node)

    def _follow_autograd(self, node: Any) -> None:
        """Put the ops of a traced backward pass in the backward ranges of their forward ops."""
        running = autograd_graph.number_of_running_node() if self.is_in_own_pass else None
        if running is None or torch.is_grad_enabled():
            self.forward.setdefault(autograd_graph.next_number() - 1, node.meta.get(tags.KEY))
        if running is not None and (forward := self.forward.get(running)):
            node.meta[tags.KEY] = tags.inside_gradient(node.meta.get(tags.KEY, tags.OUTSIDE), forward)

    def follow(self, run: object) -> None:
        pass

    def _scopes(self, call: Call) -> Iterator[tags.Scope]:
        for key, emitter in call.ranges():
            yield tags.Scope(self._number(key), None, emitter.label.portable())

    def without_frame(self, path: tags.Scopes) -> Iterator[tags.Scope]:
        """Yield the scopes renumbered and with fixed labels, for a graph that runs without a ``Frame``."""
        for scope in path:
            if scope.label is None:
                cannot_follow(
                    "a name in a branch or a loop's body changes between calls, and is being traced"
                )
            else:
                number = self._number((self.frames, scope.instance))
                yield tags.Scope(number, None, scope.label, is_gradient=scope.is_gradient)

    def _number(self, call: object) -> int:
        return self.instances.setdefault(call, _FIRST_INSTANCE + len(self.instances))

    def finish(self) -> None:
        """Mark untagged forward nodes as outside any range.

        This is skipped when a tagged graph is retraced, since its untagged nodes were added by the compiler.
        """
        if self.retraces_tags or not self.has_ranges:
            return
        for node in self.untagged:
            if node.meta.get("partitioner_tag") != "is_backward":
                node.meta[tags.KEY] = tags.OUTSIDE


class _TaggingInterpreter(torch.fx.Interpreter):
    """Interprets a graph under ``make_fx``, so that each traced op gets the tag of the node that ran it.

    With ``keeps_frame``, the new graph will run in the same Dynamo frame, so the tags keep their slots.
    """

    def __init__(self, module: torch.fx.GraphModule, tracing: _Tracing, *, keeps_frame: bool = False) -> None:
        super().__init__(module)
        self._tracing, self._keeps_frame = tracing, keeps_frame
        tracing.frames += not tracing.depth

    def _set_current_node(self, node: Any) -> Any:
        # Do not propagate the node's other metadata, which could change what is compiled.
        return contextlib.nullcontext()

    def _paths_of(self, node: Any) -> list[tags.Scopes]:
        return tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE))

    def run_node(self, node: Any) -> Any:
        tracing = self._tracing
        outside = tracing.inside
        with warning_on_failure(_STAGE):
            paths = self._paths_of(node)
            tracing.inside = (
                paths if self._keeps_frame else [tuple(tracing.without_frame(each)) for each in paths]
            )
        tracing.depth += 1
        try:
            return super().run_node(node)
        finally:
            tracing.inside = outside
            tracing.depth -= 1


class _HookInterpreter(_TaggingInterpreter):
    """Interprets a tensor's hook. It runs later, outside the ranges and any checkpoint that registered it."""

    def __init__(self, module: torch.fx.GraphModule, tracing: _Tracing) -> None:
        super().__init__(module, tracing, keeps_frame=is_in_a_compilation())
        tag = torch.fx.traceback.get_current_meta().get(tags.KEY, tags.OUTSIDE)
        self._around = {scope.instance for path in (*tags.decode(tag), *tracing.inside) for scope in path}

    def _paths_of(self, node: Any) -> list[tags.Scopes]:
        paths = tags.decode(tags.of_gradient(node.meta.get(tags.KEY, tags.OUTSIDE)))
        return [tuple(scope for scope in path if scope.instance not in self._around) for path in paths]


class _CurrentTracing(threading.local):
    tracing: _Tracing | None = None


_thread = _CurrentTracing()
_dynamos_graphs = WeakTable[torch.fx.GraphModule, None]()


@contextlib.contextmanager
def _noting_pass(_: object) -> Iterator[None]:
    tracing = _thread.tracing
    if tracing is None or tracing.is_in_own_pass:
        yield
        return
    tracing.is_in_own_pass = torch.fx.traceback.get_current_meta().get("partitioner_tag") != "is_backward"
    try:
        yield
    finally:
        tracing.is_in_own_pass = False


autograd.wrap_each_pass(_noting_pass)


@around(
    f"{_TRACER}.trace",
    purpose="notice a tracer that runs the real Python",
    cause="make_fx has no hook at its start and end",
    stage=_STAGE,
)
def trace(tracer: Any, *_: object, **__: object) -> Hook:
    # A nested trace, such as a branch's, shares the outer state.
    if _thread.tracing is not None:
        return None
    tracing = _thread.tracing = _Tracing()
    try:
        with registry.listening(tracing), contextlib.ExitStack() as undo:
            # Export calls proxies in place of modules if one module is registered under two names.
            if getattr(tracer, "enable_attr_proxy", False):
                module_ranges.originals.append(tracer.proxy_modules)
                undo.callback(module_ranges.originals.pop)
            graph = yield
    finally:
        _thread.tracing = None
    tracing.finish()
    if graph.nodes:
        tag_node.require_a_call()
    return None


@around(
    f"{_TRACER}.create_node",
    purpose="tag the nodes of such a tracer",
    cause="make_fx has no hook for a new node",
    stage=_STAGE,
)
def tag_node(*_: object, **__: object) -> Hook:
    # Compiled autograd creates nodes without calling `trace`.
    if not autograd_graph.is_compiled_by_autograd():
        trace.require_a_call()
    node = yield
    if _thread.tracing is not None and node.op == "call_function":
        _thread.tracing.tag(node)
    return None


@around(
    "torch._higher_order_ops.utils:_maybe_run_with_interpreter",
    purpose="keep the tags of a branch or a loop's body, which Dynamo traces for such a tracer",
    cause="make_fx calls such a subgraph's code, which has no metadata",
    stage=_STAGE,
)
def carry_into_subgraph(fn: Any, *_: object, **__: object) -> Instead | None:
    tracing = _thread.tracing
    if tracing is None or not isinstance(fn, torch.fx.GraphModule) or not tags.has_tags(fn):
        return None
    is_carried = torch.fx.traceback.has_preserved_node_meta() or "forward" in vars(fn)
    return None if is_carried else Instead(lambda *args: _TaggingInterpreter(fn, tracing).run(*args))


@around(
    "torch._higher_order_ops.register_hook:RegisterHookOp.__call__",
    purpose="keep the tags of a tensor's hook, which AOTAutograd traces into the backward graph",
    cause="the hook runs as its subgraph's code, which has no metadata",
    since=(2, 13),
    stage="backward",
)
def carry_into_hook(op: Any, tensor: Any, body: Any, *lifted: Any, **_: object) -> Through | None:
    tracing = _thread.tracing
    if tracing is None or not isinstance(body, torch.fx.GraphModule) or not tags.has_tags(body):
        return None
    interpreter = _HookInterpreter(body, tracing)
    return Through(lambda: op(tensor, interpreter.run, *lifted))


@contextlib.contextmanager
def interpreting(module: torch.fx.GraphModule) -> Iterator[None]:
    """Interpret ``module`` node by node, so that its tags survive a trace that calls it.

    This applies to exported graphs, and to Dynamo graphs that a backend traces again.
    """
    tracing, keeps_frame = _thread.tracing, module in _dynamos_graphs and is_in_a_compilation()
    is_exported = all(scope.instance >= tags.FIRST_EXPORTED for scope in tags.scopes_of(module))
    is_whole = keeps_frame or (is_exported and not torch.fx.traceback.has_preserved_node_meta())
    has_plain_code = type(module.graph._codegen).__name__ in ("CodeGen", "_PyTreeCodeGen")
    if tracing is None or "forward" in vars(module) or not (is_whole and has_plain_code):
        yield
        return
    vars(module)["forward"] = lambda *args: _TaggingInterpreter(module, tracing, keeps_frame=keeps_frame).run(
        *args
    )
    try:
        yield
    finally:
        del vars(module)["forward"]


@never_compiled
def has_a_tracer() -> bool:
    return _thread.tracing is not None


def carry_tags_of(module: torch.fx.GraphModule) -> None:
    """Arrange for the tags of a finished Dynamo graph to survive if ``make_fx`` traces it.

    Non-strict export, for example, has Dynamo trace a region and then runs the resulting code.
    """

    def forward(*args: Any) -> Any:
        if (tracing := _thread.tracing) is None:
            return type(module).forward(module, *args)
        return _TaggingInterpreter(module, tracing).run(*args)

    if _thread.tracing is not None and is_exporting():
        vars(module)["forward"] = forward
    else:
        _dynamos_graphs[module] = None


PATCHES = (trace, tag_node, carry_into_subgraph, carry_into_hook)
