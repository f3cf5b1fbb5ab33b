"""The ranges that are open while Dynamo traces one frame, and the tags that follow from them."""

import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._dynamo.output_graph import OutputGraph, SubgraphTracer

from ...internals.patching import around
from ...internals.tracers import EXPORTING, export_flags
from ...labels import Label
from ..plan import runtime, tags
from ..support import give_up, prepare_backends, warn_missing
from .bytecode import Call, Local, statement

RANGE_FOR_KEY = "compat_nvtx.ranges.live.range_for_key"
_MARKERS = "compat_nvtx.ranges.markers"
_ATTRIBUTE = "_compat_nvtx_trace"


class Binding(NamedTuple):
    """Which range this is: one that is known now, or one that the frame looks up on each call."""

    label: Label | None
    """With ``local``: a label that is true of every call, if there is one."""
    local: Local | None = None

    def expression(self) -> object:
        return self.local or Call(RANGE_FOR_KEY, [(self.label or Label(None)).to_key()])


class Entry(NamedTuple):
    binding: Binding
    step: tags.Step
    generator: Any = None
    """The translator of the generator that entered it: only that generator's nodes are inside."""


class Trace:
    def __init__(self, output: Any) -> None:
        self.output = output
        # An export has no frame around its graph.
        self.has_frame = not (output.export or export_flags[EXPORTING])
        self._support = prepare_backends()
        self._instances = itertools.count()
        self._slots: dict[Local, int] = {}
        self._open: list[Entry] = []
        self._pushed: list[Entry] = []
        self._after_graph: list[Call] = []
        self._tag: str | None = None
        self._has_tags = False
        self._frame: Local | None = None
        self._interrupted: list[Entry] = []

    @staticmethod
    def of(output: Any) -> "Trace":
        _patch_output_graph()
        if _ATTRIBUTE not in vars(output):
            setattr(output, _ATTRIBUTE, Trace(output))
        trace: Trace = getattr(output, _ATTRIBUTE)
        return trace

    def bind(self, label: Label | None, lookup: Call | None, always: Label | None = None) -> Binding:
        """``label`` is that of this call, ``lookup`` finds that of a later one, ``always`` fits them all."""
        if lookup is None or not self.has_frame:
            return Binding(label)
        return Binding(always, self.before_graph(lookup))

    def before_graph(self, expression: object) -> Local:
        local = Local(self.output.new_var("nvtx"))
        self.output.pregraph_bytecode.extend(statement(self.output, expression, local))
        return local

    def enter(self, binding: Binding, tx: Any = None) -> Entry:
        if self._support.reason:
            warn_missing(self._support.reason)
        entry = Entry(binding, self._step(binding), tx if _is_free_generator(tx) else None)
        self._open.append(entry)
        self._tag = None
        self._has_tags = self._support.reason is None
        return entry

    def leave(self, entry: Entry) -> None:
        self._open = [each for each in self._open if each is not entry]
        self._tag = None

    def push(self, binding: Binding) -> None:
        self._pushed.append(self.enter(binding))

    def pop(self) -> None:
        if self._pushed:
            self.leave(self._pushed.pop())
        elif self.has_frame:
            # It was pushed before this frame. It ends before the graph, which opens it again for
            # the nodes so far.
            entry = self.enter(Binding(None, self.before_graph(Call(f"{_MARKERS}.pop_pushed"))))
            self.leave(entry)
            for node in self._nodes() if self._has_tags else ():
                paths = tags.decode(node.meta.get(tags.KEY, tags.OUTSIDE))
                node.meta[tags.KEY] = tags.encode((entry.step, *path) for path in paths)

    def end(self, range_id: object) -> None:
        if self.has_frame:
            # It is loaded now, as the frame may change where it came from.
            self.defer(Call(f"{_MARKERS}.range_end", [self.before_graph(range_id)]))

    def defer(self, call: Call) -> None:
        self._after_graph.append(call)

    def _step(self, binding: Binding) -> tags.Step:
        slot = None if binding.local is None else self._slots.setdefault(binding.local, len(self._slots))
        return tags.Step(next(self._instances), slot, binding.label and binding.label.portable())

    def tag(self, node: Any) -> None:
        if not self._has_tags or not node.op.startswith("call_"):
            return
        if self._tag is None or any(entry.generator for entry in self._open):
            running = list(_translators(self.output.current_tx))
            inside = (entry for entry in self._open if entry.generator is None or entry.generator in running)
            self._tag = tags.encode([tuple(entry.step for entry in inside)])
        node.meta[tags.KEY] = self._tag

    def _nodes(self) -> Iterator[Any]:
        subgraphs = (
            each for each in self.output.nn_modules.values() if isinstance(each, torch.fx.GraphModule)
        )
        nodes = itertools.chain(self.output.graph.nodes, *map(tags.nodes_of, subgraphs))
        return (node for node in nodes if node.op.startswith("call_"))

    def prepare_graph(self) -> None:
        if not self._has_tags:
            return
        for node in self._nodes():  # those from before the first range
            node.meta.setdefault(tags.KEY, tags.OUTSIDE)
        if self.has_frame and (self._slots or runtime.timed):
            self._frame = self.before_graph(Call(f"{runtime.__name__}.enter_frame", list(self._slots)))
            self._after_graph.insert(0, Call(f"{runtime.__name__}.leave_frame", [self._frame]))
            self._interrupted = self._open.copy() if runtime.timed else []

    def after_break(self, binding: Binding) -> object:
        """The range as the code after the graph gets it. Timing must know if it continues a call."""
        for entry in self._interrupted:
            if entry.binding is binding:
                return Call(
                    f"{runtime.__name__}.continued", [binding.expression(), self._frame, entry.step[:2]]
                )
        return binding.expression()

    def follow_graph(self) -> None:
        """Leave the thread's ranges as eager code would have left them."""
        pushes = [Call(f"{_MARKERS}.range_push", [self.after_break(entry.binding)]) for entry in self._pushed]
        for call in self._after_graph + pushes if self.has_frame else ():
            self.output.add_output_instructions(statement(self.output, call))


def _translators(tx: Any) -> Iterator[Any]:
    while tx is not None:
        yield tx
        tx = getattr(tx, "parent", None)


def _is_free_generator(tx: Any) -> bool:
    """A generator other than a ``@contextmanager``, whose purpose is to stay open around its caller."""
    if tx is None or not tx.f_code.co_flags & inspect.CO_GENERATOR:
        return False
    return "contextlib" not in tx.parent.f_code.co_filename


@functools.cache
def _patch_output_graph() -> None:
    patch_compile, patch_create = (
        around(OutputGraph, "compile_subgraph"),
        around(SubgraphTracer, "create_node"),
    )

    @patch_compile
    def compile_subgraph(original: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        _tell(output, Trace.prepare_graph)
        result = original(output, *args, **kwargs)
        _tell(output, Trace.follow_graph)
        return result

    @patch_create
    def create_node(original: Any, tracer: Any, *args: Any, **kwargs: Any) -> Any:
        node = original(tracer, *args, **kwargs)
        _tell(tracer.output_graph, Trace.tag, node)
        return node


def _tell(output: Any, method: Any, *args: Any) -> None:
    if trace := getattr(output, _ATTRIBUTE, None):
        try:
            method(trace, *args)
        except Exception as error:
            give_up("tracing", error)
