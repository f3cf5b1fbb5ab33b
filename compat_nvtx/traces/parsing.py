"""From the JSON of a trace to the items of its threads."""

import ast
import functools
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from ..internals.op_events import Allocated, Argument, Arguments, DeviceWork, Edge, Item, Launch, Op
from ..signals import ignoring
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


class Trace:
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
        self.header: dict[str, Any] = json.loads(text, object_hook=self._take, strict=False)
        self.has_kernels = bool(self._kernels)
        for correlation, kernels in self._kernels.items():
            if correlation in self._launches:
                thread, start = self._launches[correlation]
                self.threads[thread].append(Launch(start, kernels))
            else:
                self.unlaunched += kernels
        self.steps.sort()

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
                self.threads[thread].append(self._op(name, start, start + duration, details))
            elif category in _LAUNCHES and "correlation" in details:
                self._launches[details["correlation"]] = thread, start
            elif category in _DEVICE_WORK:
                kernel = DeviceWork(self._shared.setdefault(name, name), "cuda", duration)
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

    def _op(self, name: str, start: int, end: int, details: dict[str, Any]) -> "_SavedOp":
        op = _SavedOp(self._shared.setdefault(name, name), start, end)
        op.number = int(details.get("Sequence number", -1))
        op.is_backward = bool(details.get("Fwd thread id")) and not name.startswith("aten::")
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
    __slots__ = ("inputs", "is_backward", "number")
    inputs: _Inputs | None
    is_backward: bool
    number: int

    def sequence_number(self) -> int:
        return self.number

    def is_a_node(self) -> bool:
        return self.is_backward

    def arguments(self) -> Arguments | None:
        return None if self.inputs is None else self.inputs.arguments

    def scalars(self) -> Sequence[object]:
        return () if self.inputs is None else self.inputs.scalars

    def may_use_tf32(self, kernels: Sequence[DeviceWork]) -> bool:
        return any(_TF32_KERNEL.search(kernel.name) for kernel in kernels)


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
