"""Read the JSON of a Chrome trace of ``torch.profiler``."""

import ast
import functools
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ...util.signals import ignoring
from ...util.tables import Progress
from ..ops.op_events import Allocated, Argument, Arguments, DeviceWork, NodeId, Op
from .model import DeviceEvent, HostCall, Thread, Trace, kind_of_kernel
from .spans import span_of_function

_KINDS = {
    **dict.fromkeys(["cpu_op", "operator", "Operator"], "op"),
    **dict.fromkeys(["user_annotation", "range"], "annotation"),
    **dict.fromkeys(["cuda_runtime", "cuda_driver", "runtime", "Runtime", "xpu_runtime"], "call"),
    **dict.fromkeys(["kernel", "Kernel", "gpu_memset", "memset", "Memset"], "kernel"),
    **dict.fromkeys(["gpu_memcpy", "memcpy", "Memcpy"], "copy"),
    "python_function": "function",
}
_OLD_ANNOTATIONS = ("ProfilerStep#", "enumerate(DataLoader)", "Optimizer.")
"""Traces from 2021 list these annotations as ops."""
_OLD_BARE_OPS = ("detach", "detach_", "record_param_comms")
"""In traces from 2021, these are the only ops with neither a namespace nor a sequence number."""
_EVENTS_BETWEEN_SIGNS = 1 << 16
_TF32_KERNEL = re.compile(r"tf32|tensorop|nvjet_s")
_DEVICES = {0: "cpu", 1: "cuda", 6: "cuda", 9: "meta", 12: "xpu"}
_DTYPE = re.compile(r"bool|b?float\d\w*|complex\d+|q?u?int\d\w*")
_DTYPES = {
    "half": "float16",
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


def read(text: str, progress: Progress) -> Trace:
    return _Parser(progress).read(text)


class _Parser:
    """Builds a ``Trace`` from each event as it is parsed, so the events are never all in memory as dicts."""

    def __init__(self, progress: Progress) -> None:
        self._trace, self._progress, self._events, self._has_stacks = Trace(), progress, 0, False
        self._shared: dict[str, Any] = {}
        self._threads: dict[tuple[object, object], Thread] = {}
        self._numbered: list[SavedOp] = []
        self._looks_old = self._has_annotations = False

    def read(self, text: str) -> Trace:
        trace, header = self._trace, self._parse(text)
        _find_forward_threads(self._numbered)
        if self._looks_old and not self._has_annotations:
            self._find_ranges_among_ops()
        for index, board in enumerate(header.get("deviceProperties") or []):
            trace.boards[board.get("id", index)] = str(board.get("name", ""))
        ranks = header.get("distributedInfo") or {}
        trace.rank, trace.world_size = (_whole(ranks.get(key)) for key in ("rank", "world_size"))
        trace.notes += self._what_is_missing()
        trace.finish()
        return trace

    def _find_ranges_among_ops(self) -> None:
        """Turn the user's ranges into annotations, since a trace from 2021 lists them as ops."""
        threads = self._trace.threads
        for thread, items in list(threads.items()):
            threads[thread] = []
            for item in items:
                if isinstance(item, SavedOp) and not (
                    "::" in item.name or item.number >= 0 or item.name in _OLD_BARE_OPS
                ):
                    self._trace.add_annotation(thread, item.name, item.start, item.end)
                else:
                    threads[thread].append(item)

    def _what_is_missing(self) -> Iterator[str]:
        trace = self._trace
        options = {
            "record_shapes=True (FLOPs and bytes)": trace.has_shapes,
            "profile_memory=True (memory)": trace.has_allocations,
            "with_stack=True (modules and lines)": self._has_stacks,
            "a schedule and prof.step() (steps)": trace.steps,
            "ProfilerActivity.CUDA (kernels)": trace.device_events or not trace.boards,
        }
        if missing := [option for option, is_there in options.items() if not is_there]:
            yield f"The profiler would have told more with {', '.join(missing)}."

    def _parse(self, text: str) -> dict[str, Any]:
        """Process the events, and return the other fields. A killed job may leave a truncated file."""
        try:
            parsed = json.loads(text, object_hook=self._take, strict=False)
        except json.JSONDecodeError as error:
            if text.find("}", error.pos) >= 0 and not error.msg.startswith("Unterminated string"):
                raise  # the damage is not at its end
            self._trace.is_cut_off = True
            before_events, found, _ = text.partition('"traceEvents"')
            parsed = json.loads(f"{before_events}{found}: []}}", strict=False) if found else []
        return parsed if isinstance(parsed, dict) else {}

    def _take(self, event: dict[str, Any]) -> dict[str, Any] | None:
        if "ph" not in event or "ts" not in event:
            return event
        self._events += 1
        if not self._events % _EVENTS_BETWEEN_SIGNS:
            self._progress.show(f"{self._events:,} events")
        if event["ph"] == "X":
            if (kind := _KINDS.get(event.get("cat", ""))) is not None:
                self._take_span(kind, event)
        elif event.get("name") == "[memory]" and "Addr" in (details := event.get("args") or {}):
            self._trace.has_allocations = True  # those of 2021 lack the address, and cannot be followed
            self._trace.threads[self._thread_of(event)].append(_allocated(_nanoseconds(event["ts"]), details))
        return None

    def _thread_of(self, event: dict[str, Any]) -> Thread:
        if (key := (event.get("pid"), event.get("tid"))) not in self._threads:
            self._threads[key] = Thread(None, (str(key[0]), str(key[1])))  # old files mix the types of ids
        return self._threads[key]

    def _take_span(self, kind: str, event: dict[str, Any]) -> None:
        trace, name = self._trace, str(event.get("name"))
        if kind == "function":
            self._has_stacks = True
            if (span := span_of_function(name)) is not None:
                span.start = _nanoseconds(event["ts"])
                span.end = span.start + max(_nanoseconds(event["dur"]), 0)
                trace.add_span(self._thread_of(event), span)
            return
        name, details = self._shared.setdefault(name, name), event.get("args") or {}
        start = _nanoseconds(event["ts"])
        end = start + max(_nanoseconds(event["dur"]), 0)
        if kind == "op" and not name.startswith(_OLD_ANNOTATIONS):
            self._looks_old |= event["cat"] != "cpu_op"
            thread = self._thread_of(event)
            trace.threads[thread].append(self._op(thread, name, start, end, details))
        elif kind in ("op", "annotation"):
            self._looks_old |= kind == "op"
            self._has_annotations |= kind == "annotation"
            trace.add_annotation(self._thread_of(event), name, start, end)
        elif kind == "call":
            if "correlation" in details:
                trace.calls[None][int(details["correlation"])] = HostCall(
                    start, end, name, self._thread_of(event)
                )
        else:
            trace.device_events[None].append(
                DeviceEvent(
                    start,
                    end,
                    name,
                    "copy" if kind == "copy" else kind_of_kernel(name),
                    device=_whole(details.get("device")),
                    launch_id=int(details.get("correlation") or 0),
                    group=str(details.get("Process Group Name", "")),
                )
            )

    def _op(self, thread: Thread, name: str, start: int, end: int, details: dict[str, Any]) -> "SavedOp":
        op = SavedOp(name, start, end, thread)
        if (number := int(details.get("Sequence number", -1))) >= 0:
            op.number = number
            op.forward_thread_id = 0 if name.startswith("aten::") else int(details.get("Fwd thread id") or 0)
            self._numbered.append(op)
        if "Input Dims" in details and "Input type" in details:
            self._trace.has_shapes = True
            fields = (
                details["Input Dims"],
                details["Input type"],
                details.get("Input Strides"),
                details.get("Concrete Inputs"),
            )
            if (key := repr(fields)) not in self._shared:
                self._shared[key] = _inputs(*fields)
            op.inputs = self._shared[key]
        return op


class _Inputs(NamedTuple):
    arguments: Arguments
    scalars: Sequence[object]


class SavedOp(Op):
    """An op or autograd node that was read from a trace file."""

    __slots__ = ("forward_thread_id", "inputs", "number", "thread")

    def __init__(self, name: str, start: int, end: int, thread: Hashable) -> None:
        self.name, self.start, self.end, self.children = name, start, end, []
        self.inputs: _Inputs | None = None
        self.number, self.thread = -1, thread
        """These are the sequence number of its autograd node, and the thread that created that node."""
        self.forward_thread_id = 0
        """For an autograd node, this is torch's own id of the thread that created it. Otherwise it is 0."""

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


def _find_forward_threads(ops: list[SavedOp]) -> None:
    """Set each autograd node's ``thread`` to the thread that ran its forward op.

    A trace does not map torch's thread ids to threads. So an id is matched, at its first node, to the thread
    that last ran a forward op with that node's sequence number.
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


def _whole(value: object) -> int | None:
    return value if type(value) is int else None


def _nanoseconds(microseconds: Any) -> int:
    """Convert to nanoseconds. Integers stay exact, since a time since 1970 has more digits than a float."""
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
def _dtype(name: str) -> str | None:
    name = name.removeprefix("struct ").removeprefix("c10::").lower()
    name = _DTYPES.get(name, name)
    return name if _DTYPE.fullmatch(name) else None


@functools.lru_cache(4096)
def _scalar(text: str) -> object:
    with ignoring(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    return None
