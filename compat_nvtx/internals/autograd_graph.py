"""Read the sequence numbers of autograd nodes, and predict the order in which a backward pass runs them."""

import heapq
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..settings import SETTINGS
from ..util.signals import reraise_from_handler
from .cuda import has_started
from .fallbacks import private

LOSS = "eager backward passes will have no ranges"
_ACCUMULATES = 2**64 - 1
_CHECKPOINT = "torch.utils.checkpoint"

next_number: Callable[[], int] = (
    private(torch.autograd, "_get_sequence_nr", otherwise=int, loss=LOSS) if SETTINGS.backward else int
)
"""Return the sequence number of this thread's next node, or always 0 if backward ranges are off."""


def execution_order(
    outputs: Sequence[Any], inputs: Sequence[Any], accumulates: bool
) -> list[tuple[int, Any]]:
    """Return the sequence number and node of each node that will run, except ``AccumulateGrad``.

    The order is the engine's: of the nodes whose users have all run, it takes the highest number.
    """
    roots = set(filter(None, map(_node_of, outputs)))
    children: dict[Any, list[Any]] = {}
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in children:
            children[node] = [child for child, _ in node.next_functions if child is not None]
            pending += children[node]
    users = Counter(child for each in children.values() for child in each)
    ready = sorted((-node._sequence_nr(), id(node), node) for node in roots if not users[node])
    order = []
    while ready:
        number, _, node = heapq.heappop(ready)
        if -number != _ACCUMULATES:
            order.append((-number, node))
        for child in children[node]:
            users[child] -= 1
            if not users[child]:
                heapq.heappush(ready, (-child._sequence_nr(), id(child), child))
    if not inputs:
        return order
    leaves = set(map(id, inputs))
    wanted = set(map(_node_of, inputs)) | {
        each for each in children if id(getattr(each, "variable", None)) in leaves
    }
    needed = wanted.copy() if accumulates else set()
    for _, node in reversed(order):
        if any(child in wanted or child in needed for child in children[node]):
            needed.add(node)
    return [each for each in order if each[1] in needed]


def compiled_order(outputs: Sequence[Any], inputs: Sequence[Any], accumulates: bool) -> list[Any]:
    """Return the same nodes in compiled autograd's order, which runs the latest ready node first."""
    running = {node for _, node in execution_order(outputs, inputs, accumulates)}
    children = {node: [each for each, _ in node.next_functions if each in running] for node in running}
    children[None] = [node for node in map(_node_of, outputs) if node in running]
    waiting = Counter(child for each in children.values() for child in each)
    order: list[Any] = []
    ready = [None]
    while ready:
        order.append(node := ready.pop())
        for child in children[node]:
            waiting[child] -= 1
            if not waiting[child]:
                ready.append(child)
    return order[1:]


def number_of(node: Any) -> int:
    return int(node._sequence_nr())


def _node_of(value: Any) -> Any:
    with torch._C.DisableTorchFunction():  # hide this access from tensor subclasses and modes
        return value.grad_fn if isinstance(value, torch.Tensor) else value.node


def stays_on_the_cpu(outputs: Sequence[Any]) -> bool:
    """Return whether a backward pass from ``outputs`` is certain to run no node on a device thread."""
    with torch._C.DisableTorchFunction():
        return not has_started() and all(getattr(each, "is_cpu", False) for each in outputs)


def runs_on_one_thread(outputs: Sequence[Any], nodes: Sequence[Any]) -> bool:
    """Return whether one thread runs all the nodes.

    Each device has its own thread, and CPU nodes run on the calling thread.
    """
    if stays_on_the_cpu(outputs):
        return True
    try:
        return len({each.device for node in nodes for each in node._input_metadata}) == 1
    except (AttributeError, RuntimeError) as error:  # torch 2.4 does not expose the device
        reraise_from_handler(error)
        return False


def current_pass() -> int:
    """Return the id of the backward pass that this thread is running, or -1."""
    return torch._C._current_graph_task_id()


def number_of_running_node() -> int | None:
    node = torch._C._current_autograd_node()
    return None if node is None else number_of(node)


def is_compiled_by_autograd() -> bool:
    """Return whether compiled autograd is on, in which case it would trace our hooks."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return module is not None and bool(module.compiled_autograd_enabled)


def is_in_a_checkpoint() -> bool:
    """Return whether an activation checkpoint is recording its forward pass.

    Saved-tensor hooks are checked first to avoid a stack walk, but torch 2.6 does not expose them.
    """
    top_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
    return (top_hooks is None or top_hooks(True) is not None) and _is_called_by_a_checkpoint()


def is_run_again_by_a_checkpoint() -> bool:
    """Return whether a checkpoint, from torch or a library such as DeepSpeed, is recomputing."""
    node = type(torch._C._current_autograd_node()).__name__
    return "checkpoint" in node.lower() or _is_called_by_a_checkpoint()


def _is_called_by_a_checkpoint() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_engine_run_backward":
        if frame.f_globals.get("__name__") == _CHECKPOINT:
            return True
        frame = frame.f_back
    return False
