"""Where torch loads data, runs backward and talks to other ranks, and the wrappers that it puts on models."""

from collections.abc import Iterator
from typing import Any

import torch

LOADING = [
    f"torch.utils.data.dataloader:{name}" for name in ("DataLoader.__iter__", "_BaseDataLoaderIter.__next__")
]
BACKWARD = "torch.autograd.graph:_engine_run_backward"
NEW_OPTIMIZER = "torch.optim.optimizer:Optimizer.__init__"

_COLLECTIVES = {
    "all_reduce": "allreduce allreduce_coalesced",
    "all_gather": "allgather _allgather_base allgather_into_tensor_coalesced all_gather_single",
    "reduce_scatter": "reduce_scatter _reduce_scatter_base reduce_scatter_single",
    "all_to_all": "alltoall alltoall_base all_to_all_single",
    **{name: name for name in "broadcast reduce gather scatter barrier send recv".split()},
}
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel


def collectives() -> Iterator[tuple[str, str | None]]:
    """Each method of a process group, and its name; then the wait. Dynamo knows the functions by identity."""
    if torch.distributed.is_available():
        for name, methods in _COLLECTIVES.items():
            for method in methods.split():
                if hasattr(torch.distributed.ProcessGroup, method):  # releases differ in which they have
                    yield f"torch.distributed:ProcessGroup.{method}", name
        yield "torch.distributed:Work.wait", None


def unwrapped(module: Any) -> Any:
    """Without the wrappers of ``torch.compile``, checkpointing, DDP and FSDP."""
    while True:
        children = vars(module).get("_modules", {})
        names = ["module"] if isinstance(module, _PARALLEL) else _WRAPPED
        if (inner := next((children[name] for name in names if name in children), None)) is None:
            return module
        module = inner


def class_name(module: object) -> str:
    """``fully_shard`` moves a module into a subclass of its own."""
    kind = type(module)
    is_sharded = any(base.__name__ == "FSDPModule" for base in kind.__bases__)
    return (kind.__bases__[-1] if is_sharded else kind).__name__
