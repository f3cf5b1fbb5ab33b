"""Tags for the tracers that run the real Python, and so enter real ranges: non-strict export, ``make_fx``."""

import threading
from collections.abc import Iterator
from typing import Any

from ...internals.patches import Hook, around
from ...listeners import stack
from ..plan import tags
from ..plan.outcome import cannot_follow

_TRACER = "torch.fx.experimental.proxy_tensor:PythonKeyTracer"
_STAGE = "export"
# Far from the numbers of tags that the traced code already has.
_FIRST_INSTANCE = 2 * tags.FIRST_EXPORTED


class _Tracing:
    def __init__(self) -> None:
        self.depth = len(stack.thread.stack)
        """The ranges further out are around the tracing, not in the model."""
        self.bypassed = stack.thread.bypassed
        self.entries: dict[object, tuple[int, stack.Entry]] = {}
        self.untagged: list[Any] = []
        self.retraces_tags = False

    def tag(self, node: Any) -> None:
        self.retraces_tags |= tags.KEY in node.meta
        steps = tuple(step for entry in stack.thread.stack[self.depth :] for step in self._steps(entry))
        if steps:
            paths = tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE))
            node.meta[tags.KEY] = tags.encode((*path, *steps) for path in paths)
        elif not self.retraces_tags:
            self.untagged.append(node)

    def _steps(self, entry: stack.Entry) -> Iterator[tags.Step]:
        for key, emitter in stack.ranges_in(entry):
            number, _ = self.entries.setdefault(key, (_FIRST_INSTANCE + len(self.entries), entry))
            yield tags.Step(number, None, emitter.label.portable())

    def finish(self) -> None:
        """Where tags are retraced, a node without one is the compiler's own. Elsewhere it is in no range."""
        if stack.thread.bypassed > self.bypassed:
            cannot_follow("a `with` range in a generator was traced by non-strict export or make_fx")
        for node in self.untagged if self.entries and not self.retraces_tags else ():
            if node.meta.get("partitioner_tag") != "is_backward":
                node.meta[tags.KEY] = tags.OUTSIDE


class _Thread(threading.local):
    tracing: _Tracing | None = None


_thread = _Thread()


@around(f"{_TRACER}.trace", purpose="notice a tracer that runs the real Python", stage=_STAGE)
def trace(*_: object, **__: object) -> Hook:
    if _thread.tracing is not None:  # a subgraph
        return None
    tracing = _thread.tracing = _Tracing()
    try:
        with stack.tracking.meanwhile():
            graph = yield
    finally:
        _thread.tracing = None
    tracing.finish()
    if graph.nodes:
        tag_node.require_a_call()
    return None


@around(f"{_TRACER}.create_node", purpose="tag the nodes of such a tracer", stage=_STAGE)
def tag_node(*_: object, **__: object) -> Hook:
    trace.require_a_call()
    node = yield
    if _thread.tracing is not None and node.op == "call_function":
        _thread.tracing.tag(node)
    return None


PATCHES = (trace, tag_node)
