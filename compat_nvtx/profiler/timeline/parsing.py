"""From the JSON of a trace to the items of its threads."""

import ast
import functools
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from ...util.signals import ignoring
from ..ops.op_events import Allocated, Argument, Arguments, DeviceWork, Edge, Item, Launch, NodeId, Op
from .spans import Span, span_of_annotation, span_of_function

_OPS, _ANNOTATIONS = ("cpu_op", "operator"), ("user_annotation", "range")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "runtime", "xpu_runtime")
_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_STEP = re.compile(r"ProfilerStep#\d+")
_TF32_KERNEL = re.compile(r"tf32|tensorop|nvjet_s")
_DEVICES = {0: "cpu", 1: "cuda", 6: "cuda", 9: "meta", 12: "xpu"}
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "long": "int64",
    "long int": "int64",
    "long long": "int64",
    "__int64": "int64",
    "short": "int16",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
}


class Step(NamedTuple):
    start: int
    end: int


class TraceFile:
    """It takes each event as the parser makes it, so that the events are never all held as dicts."""

    def __init__(self, text: str) -> None:
        self.threads = defaultdict[Hashable, list[Item]](list)
        self.steps: list[Step] = []
        self.unlaunched: list[DeviceWork] = []
        """The kernels whose launches came before the trace, or on a thread that it lacks."""
        self.has_shapes = self.has_allocations = self.has_stacks = False
        self._launches: dict[object, tuple[Hashable, int]] = {}
        self._kernels = defaultdict[object, list[DeviceWork]](list)
        self._shared: dict[str, Any] = {}
        self._numbered: list[_SavedOp] = []
        self.is_cut_off = False
        self.header = self._parse(text)
        _find_forward_threads(self._numbered)
        self.has_kernels = bool(self._kernels)
        for correlation, kernels in self._kernels.items():
            if correlation in self._launches:
                thread, start = self._launches[correlation]
                self.threads[thread].append(Launch(start, kernels))
            else:
                self.unlaunched += kernels
        self.steps.sort()

    def _parse(self, text: str) -> dict[str, Any]:
        """Takes the events, and returns the other fields. A killed job leaves a file that stops anywhere."""
        try:
            parsed = json.loads(text, object_hook=self._take, strict=False)
        except json.JSONDecodeError as error:
            if text.find("}", error.pos) >= 0 and not error.msg.startswith("Unterminated string"):
                raise  # the damage is not at its end
            self.is_cut_off = True
            before_events, found, _ = text.partition('"traceEvents"')
            parsed = json.loads(f"{before_events}{found}: []}}", strict=False) if found else []
        return parsed if isinstance(parsed, dict) else {}

    def _take(self, event: dict[str, Any]) -> dict[str, Any] | None:
        if "ph" not in event or "ts" not in event:
            return event
        category, name = str(event.get("cat")).lower(), str(event.get("name"))
        thread, details = (event.get("pid"), event.get("tid")), event.get("args") or {}
        if name == "[memory]":
            self.has_allocations = True
            self.threads[thread].append(_allocated(_nanoseconds(event["ts"]), details))
        elif event["ph"] == "X":
            start, duration = _nanoseconds(event["ts"]), max(_nanoseconds(event["dur"]), 0)
            if category in _OPS:
                self.threads[thread].append(self._op(thread, name, start, start + duration, details))
            elif category in _LAUNCHES and "correlation" in details:
                self._launches[details["correlation"]] = thread, start
            elif category in _DEVICE_WORK:
                kernel = DeviceWork(self._shared.setdefault(name, name), "cuda", duration, _index(details))
                self._kernels[details.get("correlation")].append(kernel)
            elif category in _ANNOTATIONS and _STEP.fullmatch(name):
                self.steps.append(Step(start, start + duration))
            elif category in _ANNOTATIONS:
                self._add_span(thread, span_of_annotation(name, start, start + duration))
            elif category == "python_function":
                self.has_stacks = True
                self._add_span(thread, span_of_function(name, start, start + duration))
        return None

    def _add_span(self, thread: Hashable, span: Span | None) -> None:
        if span is not None:
            splits_ops = span.kind == "annotation"
            self.threads[thread] += [Edge(span.start, span, False, splits_ops), Edge(span.end, span, True)]

    def _op(self, thread: Hashable, name: str, start: int, end: int, details: dict[str, Any]) -> "_SavedOp":
        op = _SavedOp(self._shared.setdefault(name, name), start, end)
        op.number = int(details.get("Sequence number", -1))
        op.thread = thread
        op.forward_thread_id = 0 if name.startswith("aten::") else int(details.get("Fwd thread id") or 0)
        if op.number >= 0:
            self._numbered.append(op)
        op.inputs = None
        if "Input Dims" in details and "Input type" in details:
            self.has_shapes = True
            fields = [
                details.get(key) for key in ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
            ]
            if (key := repr(fields)) not in self._shared:
                self._shared[key] = _inputs(*fields)
            op.inputs = self._shared[key]
        return op


class _Inputs(NamedTuple):
    arguments: Arguments
    scalars: Sequence[object]


class _SavedOp(Op):
    __slots__ = ("forward_thread_id", "inputs", "number", "thread")
    inputs: _Inputs | None
    forward_thread_id: int
    """For a node, torch's own number for the thread that has made it. Otherwise 0."""
    number: int
    thread: Hashable
    """The thread that has made its node."""

    def node(self) -> NodeId | None:
        return None if self.number < 0 else NodeId(self.thread, self.number)

    def is_a_node(self) -> bool:
        return bool(self.forward_thread_id)

    def arguments(self) -> Arguments | None:
        return None if self.inputs is None else self.inputs.arguments

    def scalars(self) -> Sequence[object]:
        return () if self.inputs is None else self.inputs.scalars

    def may_use_tf32(self, kernels: Sequence[DeviceWork]) -> bool:
        return any(_TF32_KERNEL.search(kernel.name) for kernel in kernels)


def _find_forward_threads(ops: list[_SavedOp]) -> None:
    """Give each node the thread that has made it. A file does not say which thread has which of torch's ids.

    The first node with an id belongs to the thread that has last made a node with its number.
    """
    makers = defaultdict[int, list[Hashable]](list)
    thread_with_id: dict[int, Hashable] = {}
    for op in sorted(ops, key=lambda op: op.start):
        if not op.is_a_node():
            makers[op.number].append(op.thread)
            continue
        if op.forward_thread_id not in thread_with_id:
            if free := [each for each in makers[op.number] if each not in thread_with_id.values()]:
                thread_with_id[op.forward_thread_id] = free[-1]
        op.thread = thread_with_id.get(op.forward_thread_id)


def _index(details: dict[str, Any]) -> int | None:
    return index if type(index := details.get("device")) is int else None


def _nanoseconds(microseconds: Any) -> int:
    """A time since 1970 has more digits than a float."""
    return microseconds * 1000 if type(microseconds) is int else round(float(microseconds) * 1000)


def _allocated(start: int, details: dict[str, Any]) -> Allocated:
    device = _DEVICES.get(details["Device Type"], "device")
    if device != "cpu":
        device += f":{details['Device Id']}"
    return Allocated(
        start, device, int(details["Addr"]), int(details["Bytes"]), int(details["Total Allocated"])
    )


def _inputs(shapes: Any, types: Any, strides: Any, scalars: Any) -> _Inputs | None:
    if len(shapes) != len(types):
        return None
    strides = strides if strides and len(strides) == len(shapes) else [None] * len(shapes)
    arguments = tuple(map(_argument, shapes, types, strides))
    return _Inputs(arguments, [_scalar(str(each)) for each in scalars or ()])


def _argument(shape: Any, type_name: str, strides: Any) -> Any:
    if type_name == "TensorList":
        return tuple(Argument(tuple(map(int, each)), None, None) for each in shape if isinstance(each, list))
    if (dtype := _dtype(type_name)) is None:
        return None
    is_dense = strides is None or len(strides) == len(shape)
    known_strides = tuple(map(int, strides)) if strides is not None and is_dense else None
    return Argument(tuple(map(int, shape)), known_strides, dtype, is_dense=is_dense)


@functools.lru_cache(256)
def _dtype(name: str) -> torch.dtype | None:
    name = name.removeprefix("struct ").removeprefix("c10::")
    found = vars(torch).get(_DTYPES.get(name, name.lower()))
    return found if isinstance(found, torch.dtype) else None


@functools.lru_cache(4096)
def _scalar(text: str) -> object:
    with ignoring(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    return None
