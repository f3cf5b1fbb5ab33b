"""The ranges that are open while Dynamo traces one frame."""

import functools
from typing import Any, NamedTuple

import torch
from torch._dynamo.output_graph import OutputGraph

from ..labels import Label
from .bytecode import Call, Local, statement
from .patching import around
from .support import give_up

RANGE_FOR_KEY = "compat_nvtx.ranges.live.range_for_key"
_MARKERS = "compat_nvtx.ranges.markers"
_ATTRIBUTE = "_compat_nvtx_trace"


class Binding(NamedTuple):
    """Which range this is: one that is known now, or one that the frame looks up on each call."""

    label: Label | None
    local: Local | None = None

    def expression(self) -> object:
        return self.local or Call(RANGE_FOR_KEY, [(self.label or Label(None)).to_key()])


class Trace:
    def __init__(self, output: Any) -> None:
        self.output = output
        self.pushed: list[Binding] = []
        self.after_graph: list[Call] = []
        # An export has no frame around its graph.
        self.has_frame = not (output.export or getattr(torch.compiler, "_is_exporting_flag", False))

    @staticmethod
    def of(output: Any) -> "Trace":
        _patch_output_graph()
        if _ATTRIBUTE not in vars(output):
            setattr(output, _ATTRIBUTE, Trace(output))
        trace: Trace = getattr(output, _ATTRIBUTE)
        return trace

    def bind(self, label: Label, lookup: Call | None) -> Binding:
        """``lookup`` finds the range of a later call; ``label`` is that of this one."""
        if lookup is None or not self.has_frame:
            return Binding(label)
        local = Local(self.output.new_var("nvtx_range"))
        self.output.pregraph_bytecode.extend(statement(self.output, lookup, local))
        return Binding(None, local)

    def push(self, binding: Binding) -> None:
        self.pushed.append(binding)

    def pop(self) -> None:
        if self.pushed:
            self.pushed.pop()
        else:  # it was pushed before this frame
            self.after_graph.append(Call(f"{_MARKERS}.pop_pushed"))

    def end(self, range_id: object) -> None:
        self.after_graph.append(Call(f"{_MARKERS}.range_end", [range_id]))

    def closing_instructions(self) -> list[Any]:
        """Leave the thread's ranges as eager code would have left them."""
        pushes = [Call(f"{_MARKERS}.range_push", [binding.expression()]) for binding in self.pushed]
        calls = self.after_graph + pushes if self.has_frame else []
        return [instruction for call in calls for instruction in statement(self.output, call)]


@functools.cache
def _patch_output_graph() -> None:
    @around(OutputGraph, "compile_subgraph")
    def compile_subgraph(original: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(output, *args, **kwargs)
        if trace := vars(output).get(_ATTRIBUTE):
            try:
                output.add_output_instructions(trace.closing_instructions())
            except Exception as error:
                give_up("tracing", error)
        return result
