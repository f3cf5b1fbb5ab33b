"""Walk one thread's ops, and decide which of them are kernels."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...internals import op_kinds
from ..record.costs import Route, dtype_of
from . import op_costs, op_flops
from .op_costs import Work
from .op_events import COMMUNICATION, Allocated, Arguments, DeviceWork, Edge, Item, Launch, NodeId, Op, Sync

NODE = "autograd::engine::evaluate_function"
_UNKNOWN_NODE = NodeId(None, -1)
_REDISPATCHES = ("PythonSubclass", "PythonDispatchMode")
_TRANSFER = re.compile(r"Memcpy (HtoD|DtoH|PtoP)")
_NO_FLOPS = re.compile(
    r"Mem(cpy|set)|[nr]ccl|triton_(poi|red|per|for)_(?!.*(mm|mv|dot))"
    r"|void at::native::(\w*elementwise_kernel|reduce_kernel)"
)
_CUSTOM_OP = re.compile(r"(?!profiler::)\w+::\w+")


class OpRan(NamedTuple):
    work: Work
    time: int | None


class UnattributedKernel(NamedTuple):
    """This is a kernel that no known op launched."""

    work: Work
    time: int


class EdgePassed(NamedTuple):
    edge: Edge
    is_in_a_kernel: bool


class Synced(NamedTuple):
    """The host has waited for the device in this op."""

    op: str


class MadeNode(NamedTuple):
    """An op may have created this autograd node. If several ops claim it, the last one did."""

    node: NodeId


class InNode(NamedTuple):
    """The backward pass enters this node, or leaves the current one if ``node`` is None."""

    node: NodeId | None


Event = OpRan | UnattributedKernel | EdgePassed | Allocated | MadeNode | InNode | Synced


class Reader:
    """This flattens a tree of profiler items into the events that ``CostLedger`` consumes.

    It descends through composite ops such as ``linear``, and yields one ``OpRan`` for each op that does the
    work.
    """

    def __init__(self, *, has_allocations: bool) -> None:
        self._has_allocations = has_allocations
        self._reporting = {"cpu"} if has_allocations else set()
        """These are the device types whose allocators are known to report to the profiler."""
        self._works: dict[object, Work] = {}

    def events(self, item: Item, around: str | None = None) -> Iterator[Event]:
        if isinstance(item, Allocated):
            yield item
        elif isinstance(item, Edge):
            yield EdgePassed(item, is_in_a_kernel=False)
        elif isinstance(item, Launch):
            for kernel in item.kernels:
                yield UnattributedKernel(_loose_work(kernel, around), kernel.duration)
        elif isinstance(item, Sync):
            yield Synced(around or "synchronize")
        elif item.name.startswith(NODE):
            # Read the number from the child: this event lacks it if a hook emitted a mark first.
            nodes = (each.node() for each in item.children if isinstance(each, Op) and each.is_a_node())
            yield InNode(next(nodes, None) or _UNKNOWN_NODE)
            yield from self._children(item)
            yield InNode(None)
        else:
            yield from self._of_op(item)

    def _children(self, op: Op) -> Iterator[Event]:
        for child in op.children:
            yield from self.events(child, op.name)

    def _of_op(self, op: Op) -> Iterator[Event]:
        if (node := op.node()) is not None and not op.is_a_node():
            yield MadeNode(node)
        if op_costs.is_an_op(op.name):
            arguments = op.arguments()
            schema = None if _is_passed_on(op, arguments) else op_costs.kernel_schema(op.name, arguments)
            if schema is not None and not _is_split(op):
                yield from self._of_kernel(op, schema, arguments)
                return
            if op_flops.has_a_formula(op.name) and _has_no_data(arguments):
                yield from self._of_wrapper(op)
                return
        elif _CUSTOM_OP.fullmatch(op.name) and not any(isinstance(each, Op | Launch) for each in op.children):
            # This op is from a library that is not loaded.
            yield OpRan(Work(op.name, (op.name,), device="cpu"), op.end - op.start)
        yield from self._children(op)

    def _of_wrapper(self, op: Op) -> Iterator[Event]:
        """Yield the ops that a tensor subclass ran for a matmul, or a placeholder if it is a fake tensor."""
        yield from (events := list(self._children(op)))
        if not any(isinstance(each, OpRan | UnattributedKernel) and each.work.flops != 0 for each in events):
            yield OpRan(Work(f"{op.name} on fake tensors", (op.name,), bytes_moved=0), None)

    def _of_kernel(self, op: Op, schema: Any, arguments: Arguments | None) -> Iterator[Event]:
        inside = list(descendants(op))
        launches = [each for each in inside if isinstance(each, Launch)]
        kernels = [kernel for launch in launches for kernel in launch.kernels]
        blocks = {each.address: each for each in inside if isinstance(each, Allocated)}
        made = [block for block in blocks.values() if block.size > 0]
        self._reporting.update(kind_of(block.device) for block in blocks.values())
        devices = [*(each.device for each in kernels), *(kind_of(block.device) for block in made)]
        device = next((each for each in devices if each != "cpu"), op_costs.device_of(arguments or ()))
        # Activation checkpointing can abort an op after the profiler has already recorded it.
        never_ran = not blocks and device in self._reporting and op_costs.must_allocate(schema)
        if device == "meta":
            if not (op_costs.moves_nothing(schema) or op_flops.has_no_flops(op.name)):
                yield OpRan(Work(f"{op.name} on the meta device", (op.name,), bytes_moved=0), None)
        elif kernels or not (never_ran or op_costs.moves_nothing(schema)):
            size = sum(block.size for block in made) if self._has_allocations else None
            work = self._work_of(op, schema, arguments, size, device)
            if work.flops == 0 and any(
                isinstance(each, Op) and op_flops.has_a_formula(each.name) for each in inside
            ):
                work = work._replace(flops=None)
            if device == "cpu":
                yield OpRan(work._replace(route=_route(op.name, ())), op.end - op.start)
            else:
                is_tf32 = bool(work.flops) and dtype_of(work.dtypes) == "float32" and op.may_use_tf32(kernels)
                is_timed = launches and all(launch.kernels for launch in launches)
                work = work._replace(
                    is_tf32=is_tf32, route=_route(op.name, kernels), device_index=_index_of(kernels, made)
                )
                yield OpRan(work, sum(kernel.duration for kernel in kernels) if is_timed else None)
        for each in inside:
            if isinstance(each, Allocated):
                yield each
            elif isinstance(each, Edge):
                yield EdgePassed(each, is_in_a_kernel=True)
            elif isinstance(each, Sync):
                yield Synced(op.name)

    def _work_of(
        self, op: Op, schema: Any, arguments: Arguments | None, made: int | None, device: str
    ) -> Work:
        needs_scalars = made is None or (op_flops.has_a_formula(op.name) and op_flops.needs_scalars(op.name))
        scalars = op.scalars() if needs_scalars else ()
        if (key := (op.name, arguments, repr(scalars), made, device)) not in self._works:
            work = op_costs.work_of(schema, arguments, scalars, made, device)
            self._works[key] = work._replace(flops=0) if op_costs.moves_nothing(schema) else work
        return self._works[key]


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def _index_of(kernels: Sequence[DeviceWork], made: Sequence[Allocated]) -> int | None:
    """Return the index of the device that an op ran on. Without CUPTI, it is taken from the outputs."""
    if kernels:
        return kernels[0].device_index
    indices = (block.device.partition(":")[2] for block in made)
    return next((int(index) for index in indices if index), None)


def descendants(op: Op) -> Iterator[Item]:
    pending = op.children[::-1]
    while pending:
        yield (item := pending.pop())
        if isinstance(item, Op):
            pending += reversed(item.children)


def _is_passed_on(op: Op, arguments: Arguments | None) -> bool:
    """Return whether autocast, vmap, a subclass or a mode redispatched the op."""
    if any(
        isinstance(each, Op) and (each.name == op.name or each.name in _REDISPATCHES) for each in op.children
    ):
        return True
    return _has_no_data(arguments)


def _has_no_data(arguments: Arguments | None) -> bool:
    return any(tensor.is_a_wrapper for each in arguments or () for tensor in op_costs.tensors_in(each))


def _is_split(op: Op) -> bool:
    """Return whether an op without a FLOP formula contains a user's range, and so is not one kernel."""
    if op_flops.has_a_formula(op.name):
        return False
    return any(isinstance(each, Edge) and each.splits_ops for each in descendants(op))


def _route(op: str, kernels: Sequence[DeviceWork]) -> Route | None:
    if op_kinds.communicates(op) or any(COMMUNICATION.search(kernel.name) for kernel in kernels):
        return "communication"
    in_transfers = sum(kernel.duration for kernel in kernels if _TRANSFER.match(kernel.name))
    return "transfer" if in_transfers > sum(kernel.duration for kernel in kernels) / 2 else None


def _loose_work(kernel: DeviceWork, around: str | None) -> Work:
    return Work(
        kernel.name,
        ops=() if around in (None, kernel.name) else (str(around),),
        device=kernel.device,
        device_index=kernel.device_index,
        flops=0 if _NO_FLOPS.match(kernel.name) else None,
        route=_route("", [kernel]),
    )
