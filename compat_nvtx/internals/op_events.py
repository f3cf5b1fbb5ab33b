"""From what torch's profiler has recorded to one list of marks, kernels and allocations, in their order."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from . import op_costs
from .op_costs import Argument, Arguments, Work

MARK = "compat_nvtx mark "
_NODE = "autograd::engine::evaluate_function"
_REDISPATCHES = ("PythonSubclass", "PythonDispatchMode")


class Marked(NamedTuple):
    number: int
    time: int
    is_in_an_op: bool
    host_time: int = 0
    device_time: int | None = None
    """These two are of what ran while the mark was held, other than ops. Times are in nanoseconds."""


class Ran(NamedTuple):
    work: Work
    time: int | None


class Allocated(NamedTuple):
    device: str
    address: int
    size: int
    """Below zero if the block is freed."""
    in_all: int
    time: int


class MadeNode(NamedTuple):
    """An op may have made the autograd node with this number. Of several such ops, the last one has."""

    number: int


class InNode(NamedTuple):
    """A backward pass begins the node with this number, or with None ends it."""

    number: int | None


Event = Marked | Ran | Allocated | MadeNode | InNode


class Reader:
    def __init__(self, results: Any, *, has_a_device: bool) -> None:
        self._results = results
        self._reporting = {"cpu"}
        """The devices whose allocators are known to report to the profiler."""
        self._works: dict[object, Work] = {}
        self._launched: defaultdict[int, list[tuple[str, str, int]]] = defaultdict(list)
        """The name, device and time of the kernels of each call of a device's runtime."""
        for event in results.events() if has_a_device else ():
            if (device := event.device_type().name.lower()) != "cpu":
                self._launched[event.correlation_id()].append((event.name(), device, event.duration_ns()))

    @functools.cached_property
    def _with_scalars(self) -> dict[int, Any]:
        """Only the flat list of events has an op's lists of numbers, such as a convolution's strides."""
        return {each.correlation_id(): each for each in self._results.events() if "::" in each.name()}

    def _scalars(self, event: Any, schema: Any, arguments: Arguments) -> list[object]:
        pairs = zip(schema.arguments, arguments, strict=True)
        if op_costs.has_a_formula(schema.name) and any(
            not (given or each.kwarg_only) for each, given in pairs
        ):
            return self._with_scalars[event.correlation_id].concrete_inputs() or [None] * len(arguments)
        return [None] * len(arguments)

    def events(self) -> list[Event]:
        return [each for root in self._results.experimental_event_tree() for each in self._walk(root)]

    def _walk(self, event: Any) -> Iterator[Event]:
        (kind, fields), name, children = event.typed, event.name, event.children
        if kind.name == "Allocation":
            yield _allocated(event)
        elif kind.name != "TorchOp":
            for kernel, device, time in self._launched.pop(event.correlation_id, ()):
                yield Ran(Work(kernel, device=device), time)  # which no op has launched
        elif name.startswith(MARK):
            ops = [each for each in children if each.tag.name == "TorchOp"]
            on_device = self._device_time([each for each in children if each.tag.name == "Kineto"])
            own = event.duration_time_ns - sum(each.duration_time_ns for each in ops)
            yield Marked(int(name[len(MARK) :]), event.start_time_ns, False, own, on_device)
        elif name.startswith(_NODE):
            # The event has the node's number itself only if no hook has put a mark before the node's own.
            inner = (each.extra_fields for each in children if each.tag.name == "TorchOp")
            yield InNode(next((each.sequence_number for each in inner if _is_a_node(each)), -1))
        else:
            if fields.sequence_number >= 0 and not _is_a_node(fields):
                yield MadeNode(fields.sequence_number)
            if op_costs.is_an_op(name) and not _is_passed_on(name, fields.inputs, children):
                arguments = tuple(map(_argument, fields.inputs))
                if (schema := op_costs.kernel_schema(name, arguments)) is not None:
                    yield from self._kernel(event, schema, arguments)
                    return
        for child in children:
            yield from self._walk(child)
        if name.startswith(_NODE):
            yield InNode(None)

    def _kernel(self, event: Any, schema: Any, arguments: Arguments) -> Iterator[Event]:
        inside, launches, blocks, inner_ops = list[Event](), [], dict[int, Allocated](), set()
        for each in _descendants(event):
            if (kind := each.tag.name) == "Allocation":
                inside.append(block := _allocated(each))
                blocks[block.address] = block
            elif kind == "Kineto":
                launches.append(each)
            elif each.name.startswith(MARK):
                inside.append(Marked(int(each.name[len(MARK) :]), each.start_time_ns, True))
            else:
                inner_ops.add(each.name)
        self._reporting.update(each.device for each in blocks.values())
        made = [block for block in blocks.values() if block.size > 0]
        device = next((each.device for each in made if each.device != "cpu"), op_costs.device_of(arguments))
        # A checkpoint stops an op once that has saved its inputs, and by then the profiler has seen it.
        never_ran = not blocks and device in self._reporting and op_costs.must_allocate(schema)
        if device != "meta" and not never_ran and not op_costs.moves_nothing(schema):
            scalars, size = self._scalars(event, schema, arguments), sum(block.size for block in made)
            if (key := (schema.name, arguments, repr(scalars), size, device)) not in self._works:
                work = op_costs.work_of(schema, arguments, scalars, size, device)
                hides_matmuls = work.flops == 0 and any(map(op_costs.has_a_formula, inner_ops))
                self._works[key] = work._replace(flops=None) if hides_matmuls else work
            time = event.duration_time_ns if device == "cpu" else self._device_time(launches)
            yield Ran(self._works[key], time)
        yield from inside

    def _device_time(self, launches: list[Any]) -> int | None:
        times = [time for each in launches for *_, time in self._launched.pop(each.correlation_id, ())]
        return sum(times) if times else None


def _is_a_node(fields: Any) -> bool:
    return bool(fields.scope.name == "BACKWARD_FUNCTION")


def _is_passed_on(name: str, inputs: list[Any], children: list[Any]) -> bool:
    """Whether autocast, vmap, a subclass or a mode calls other ops, or this one again, in the op's place."""
    return any(each.name == name or each.name in _REDISPATCHES for each in children) or any(
        map(_wraps, inputs)
    )


def _wraps(value: Any) -> bool:
    """Whether it is a tensor that only stands for another, as under vmap, where its shape lacks the batch."""
    is_dense = getattr(value, "layout", None) is torch.strided and value.device.type in ("cpu", "cuda")
    return is_dense and not value.storage_data_ptr and all(value.sizes)


def _descendants(event: Any) -> Iterator[Any]:
    pending = event.children[::-1]
    while pending:
        yield (each := pending.pop())
        pending += reversed(each.children)


def _allocated(event: Any) -> Allocated:
    block = event.extra_fields
    return Allocated(
        block.device.type, block.ptr, block.alloc_size, block.total_allocated, event.start_time_ns
    )


def _argument(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_argument, value))
    if not hasattr(value, "sizes"):
        return None
    is_dense = value.layout is torch.strided and len(value.sizes) == len(value.strides)
    return Argument(tuple(value.sizes), tuple(value.strides), value.dtype, value.device.type, is_dense)
