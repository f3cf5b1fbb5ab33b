"""Tags for the tracers that run the real Python, and so enter real ranges: non-strict export, ``make_fx``."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...internals import autograd, autograd_graph
from ...internals.fallbacks import or_give_up
from ...internals.flags import is_exporting
from ...internals.patches import Hook, Instead, around
from ...listeners.open_ranges.audience import Listener, audience
from ...listeners.open_ranges.calls import Call, calls_since, next_order
from ...settings import SETTINGS
from ..plan import tags
from ..plan.outcome import cannot_follow

_TRACER = "torch.fx.experimental.proxy_tensor:PythonKeyTracer"
_STAGE = "export"
# Far from the numbers of tags that the traced code already has.
_FIRST_INSTANCE = 2 * tags.FIRST_EXPORTED


class _Tracing(Listener):
    """It listens only so that compiled code, if it is traced too, keeps track of its open ranges."""

    def __init__(self) -> None:
        self.order = next_order()
        """The calls that began earlier are around the tracing, not in the model."""
        self.instances: dict[object, int] = {}
        self.forward: dict[int, str | None] = {}
        """The tag of the op that made each of autograd's nodes, by the node's number."""
        self.frames = 0
        """How many graphs of Dynamo's have begun to run."""
        self.untagged: list[Any] = []
        self.retraces_tags = self.has_ranges = False
        self.is_in_own_pass = False
        """Whether the traced code is running a backward pass. AOTAutograd's pass gets its tags later."""
        self.inside: list[tags.Scopes] = [()]
        """The ranges of the node of a subgraph that is running. Dynamo has entered those, not Python."""

    def tag(self, node: Any) -> None:
        self.retraces_tags |= tags.KEY in node.meta
        scopes = tuple(scope for call in calls_since(self.order) for scope in self._scopes(call))
        own = node.meta.get(tags.KEY, tags.OUTSIDE)
        if scopes or any(self.inside):
            self.has_ranges = True
            node.meta[tags.KEY] = tags.encode(
                (*path, *scopes, *more) for path in tags.decode(own) for more in self.inside
            )
        if SETTINGS.backward:
            self._follow_autograd(node)
        if not (self.retraces_tags or tags.KEY in node.meta):
            self.untagged.append(node)

    def _follow_autograd(self, node: Any) -> None:
        """Where the traced code runs a backward pass itself, put its ops in the backward of their ranges."""
        running = autograd_graph.number_of_running_node() if self.is_in_own_pass else None
        if running is None or torch.is_grad_enabled():
            self.forward.setdefault(autograd_graph.next_number() - 1, node.meta.get(tags.KEY))
        if running is not None and (forward := self.forward.get(running)):
            node.meta[tags.KEY] = tags.inside_gradient(node.meta.get(tags.KEY, tags.OUTSIDE), forward)

    def follow(self, run: object) -> None:
        pass

    def _scopes(self, call: Call) -> Iterator[tags.Scope]:
        for key, emitter in call.ranges():
            number = self.instances.setdefault(key, _FIRST_INSTANCE + len(self.instances))
            yield tags.Scope(number, None, emitter.label.portable())

    def number_in_frame(self, instance: int) -> int:
        """Dynamo numbers the scopes of each frame from the start."""
        return self.instances.setdefault((self.frames, instance), _FIRST_INSTANCE + len(self.instances))

    def finish(self) -> None:
        """Where tags are retraced, a node without one is the compiler's own. Elsewhere it is in no range."""
        for node in self.untagged if self.has_ranges and not self.retraces_tags else ():
            if node.meta.get("partitioner_tag") != "is_backward":
                node.meta[tags.KEY] = tags.OUTSIDE


def _without_frame(path: tags.Scopes, number: Callable[[int], int]) -> Iterator[tags.Scope]:
    for scope in path:
        if scope.label is None:
            cannot_follow("a name in a branch or a loop's body changes between calls, and is being traced")
        else:
            yield tags.Scope(number(scope.instance), None, scope.label, is_gradient=scope.is_gradient)


class _Subgraph(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, tracing: _Tracing) -> None:
        super().__init__(module)
        self._tracing = tracing

    def run_node(self, node: Any) -> Any:
        outside = self._tracing.inside
        with or_give_up(_STAGE):
            paths = tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE))
            self._tracing.inside = [
                tuple(_without_frame(path, self._tracing.number_in_frame)) for path in paths
            ]
        try:
            return super().run_node(node)
        finally:
            self._tracing.inside = outside


class _Thread(threading.local):
    tracing: _Tracing | None = None


_thread = _Thread()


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


autograd.around_each_pass.append(_noting_pass)


@around(
    f"{_TRACER}.trace",
    purpose="notice a tracer that runs the real Python",
    cause="make_fx has no hook at its start and end",
    stage=_STAGE,
)
def trace(*_: object, **__: object) -> Hook:
    if _thread.tracing is not None:  # a subgraph
        return None
    tracing = _thread.tracing = _Tracing()
    try:
        with audience.joined_by(tracing):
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
    return None if is_carried else Instead(lambda *args: _Subgraph(fn, tracing).run(*args))


def carry_tags_of(module: torch.fx.GraphModule) -> None:
    """If such a tracer has had Dynamo trace an operator or a region, keep its tags when its graph runs."""

    def forward(*args: Any) -> Any:
        if (tracing := _thread.tracing) is None:
            return type(module).forward(module, *args)
        tracing.frames += 1
        return _Subgraph(module, tracing).run(*args)

    if _thread.tracing is not None and is_exporting():
        vars(module)["forward"] = forward


PATCHES = (trace, tag_node, carry_into_subgraph)
