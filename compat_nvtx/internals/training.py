"""Where torch loads data and talks to other ranks, and how it holds and wraps modules."""

import operator
from collections.abc import Iterator
from typing import Any, TypeGuard

import torch

LOADING = [
    f"torch.utils.data.dataloader:{name}" for name in ("DataLoader.__iter__", "_BaseDataLoaderIter.__next__")
]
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

children_of = operator.attrgetter("_modules")
"""A module's children by their names."""


def attributes_of(owner: object) -> dict[str, Any]:
    """An object's own attributes, and a module's children too. No code of the object's runs."""
    own = getattr(owner, "__dict__", {})
    return {**own, **own.get("_modules", {})}


def is_a_built_module(value: object) -> TypeGuard[torch.nn.Module]:
    """Whether it is a module on which ``Module.__init__`` has run."""
    return issubclass(type(value), torch.nn.Module) and "_modules" in vars(value)


def is_torchs_private(module_name: object) -> bool:
    """Whether a Python module is one of torch's private ones, where its compilers live."""
    return str(module_name).startswith("torch._")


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
