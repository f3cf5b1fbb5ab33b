"""List the torch functions that ``--auto`` hooks for data loading, optimizer steps and collectives."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ....environment import TORCH
from ....internals.fallbacks import private, warning_on_failure
from ....internals.flags import is_called_by
from ....util.signals import ignoring

LOADING = [
    f"torch.utils.data.dataloader:{name}" for name in ("DataLoader.__iter__", "_BaseDataLoaderIter.__next__")
]
OTHER_WORK = {
    "torch.nn.utils.clip_grad:clip_grad_norm_": "gradient clipping",
    "torch.nn.utils.clip_grad:clip_grad_value_": "gradient clipping",
    "torch.serialization:save": "torch.save",
}
if TORCH >= (2, 6):  # `clip_grad_norm_` calls these by other names, so nothing counts twice
    for _name in ("get_total_norm", "clip_grads_with_norm_"):
        OTHER_WORK[f"torch.nn.utils:{_name}"] = "gradient clipping"
SCALED_STEP = "torch.amp.grad_scaler:GradScaler.step"
NEW_OPTIMIZER = "torch.optim.optimizer:Optimizer.__init__"

_COLLECTIVES = {
    "all_reduce": "allreduce allreduce_coalesced",
    "all_gather": "allgather _allgather_base allgather_into_tensor_coalesced all_gather_single",
    "reduce_scatter": "reduce_scatter _reduce_scatter_base reduce_scatter_single",
    "all_to_all": "alltoall alltoall_base all_to_all_single",
    **{name: name for name in "broadcast reduce gather scatter barrier send recv".split()},
}
_FUNCTIONAL: dict[str | None, str] = {
    "all_reduce": "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_",
    "all_gather": "all_gather_into_tensor all_gather_into_tensor_coalesced all_gather_into_tensor_out",
    "reduce_scatter": "reduce_scatter_tensor reduce_scatter_tensor_coalesced reduce_scatter_tensor_out",
    "all_to_all": "all_to_all_single shard_dim_alltoall",
    "broadcast": "broadcast broadcast_",
    "send": "isend",
    "recv": "irecv",
    **{name: name for name in "reduce gather scatter batch_p2p_ops".split()},
    None: "wait_tensor wait_tensors",
}
_FUNCTIONAL_SPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_MAX_INPUTS = 16
_SCRIPT_LOSS = "TorchScript may refuse a functional collective under --auto"


def tensors_among(values: Iterable[Any]) -> list[torch.Tensor]:
    """Return the tensors among a call's arguments, and those directly inside its lists and dicts."""
    found = []
    for value in values:
        if issubclass(type(value), torch.Tensor):
            found.append(value)
        elif type(value) in (list, tuple, dict):
            inner = value.values() if type(value) is dict else value
            found += [
                each for each in itertools.islice(inner, _MAX_INPUTS) if issubclass(type(each), torch.Tensor)
            ]
    return found


def shapes_of(tensors: Iterable[torch.Tensor]) -> list[tuple[int, ...]]:
    """Return the tensors' shapes without triggering ``__torch_function__`` of a subclass or mode."""
    with torch._C.DisableTorchFunction():
        return [() if tensor.is_nested else tuple(tensor.shape) for tensor in tensors]


def holds_tokens(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return tensor.dtype in (torch.int32, torch.int64)


def only_torch_sees_the_closure(stepping: torch.optim.Optimizer) -> bool:
    """Return whether the optimizer's ``step`` is torch's own and has no hooks other than our two."""
    with warning_on_failure("--auto", "parts of a closure will count as the optimizer's"):
        module: Any = sys.modules["torch.optim.optimizer"]
        hooks = (
            *(module._global_optimizer_pre_hooks, module._global_optimizer_post_hooks),
            *(stepping._optimizer_step_pre_hooks, stepping._optimizer_step_post_hooks),
        )
        return type(stepping).step.__module__.startswith("torch.optim.") and sum(map(len, hooks)) == 2
    return False


def is_in_an_optimizers_step() -> bool:
    return is_called_by("torch.optim.optimizer", "wrapper")


def collectives() -> Iterator[tuple[str, str | None]]:
    """Yield each collective's patch target and display name. The name is None for a wait.

    Dynamo recognizes the public functions by identity, so we patch the layer below them: the methods of a
    process group, and the bindings of the functional ops, which call the group from C++.
    """
    if torch.distributed.is_available():
        for name, methods in _COLLECTIVES.items():
            for method in methods.split():
                if hasattr(torch.distributed.ProcessGroup, method):  # releases differ in which they have
                    yield f"torch.distributed:ProcessGroup.{method}", name
        yield "torch.distributed:Work.wait", None
        yield "torch.distributed:_broadcast_coalesced", "broadcast"  # DDP sends its buffers with it
        for kind, ops in _FUNCTIONAL.items():
            for space, op in itertools.product(_FUNCTIONAL_SPACES, ops.split()):
                if hasattr(getattr(torch.ops, space), op):
                    yield f"torch:ops.{space}.{op}._op", kind


def keep_scriptable(target: str) -> None:
    """Register a patched op binding with TorchScript, which recognizes ops by identity."""
    if target.startswith("torch:ops."):
        _, space, op, _ = target.split(".")
        register = private(torch.jit, "_builtins._register_builtin", otherwise=None, loss=_SCRIPT_LOSS)
        if register is not None:
            register(getattr(getattr(torch.ops, space), op).op, f"{space}::{op}")


def awaited_by(value: object) -> list[object]:
    """Return the objects that a collective shares with its wait: a ``Work``, or its tensors' storages."""
    if isinstance(value, list):
        return [key for each in value for key in awaited_by(each)]
    if type(value) is torch.Tensor:
        with ignoring(RuntimeError), torch._C.DisableTorchFunction():  # under vmap, for one, it has no memory
            return [value.untyped_storage()]
    return [value] if isinstance(value, torch.Tensor | torch.distributed.Work) else []
