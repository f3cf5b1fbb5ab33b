"""Where torch loads data and talks to other ranks, and how it holds and wraps modules."""

import itertools
import operator
import sys
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

import torch

from ..environment import TORCH
from ..signals import ignoring
from .fallbacks import or_give_up, private
from .flags import is_called_by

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
_SCRIPT_LOSS = "TorchScript may refuse a functional collective under --auto"
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel

children_of = operator.attrgetter("_modules")
"""A module's children by their names."""


def _own_attributes(owner: object) -> Mapping[str, Any]:
    """``vars(owner)``, past any ``__getattr__``, ``__getattribute__`` or property of the program's."""
    for kind in type(owner).__mro__:
        slot = vars(kind).get("__dict__")
        if isinstance(slot, types.GetSetDescriptorType | types.MemberDescriptorType):
            attributes: Mapping[str, Any] = slot.__get__(owner)
            return attributes
    return {}


def attributes_of(owner: object) -> dict[str, Any]:
    """An object's own attributes, and a module's children too. No code of the object's runs."""
    children = named_children(owner) if is_a_built_module(owner) else []
    return {**_own_attributes(owner), **dict(children)}


def is_a_built_module(value: object) -> TypeGuard[torch.nn.Module]:
    """Whether it is a module on which ``Module.__init__`` has run."""
    return issubclass(type(value), torch.nn.Module) and "_modules" in _own_attributes(value)


def named_children(module: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    """The module's own method may be the program's, and hashes each child."""
    children = _own_attributes(module).get("_modules", {})
    return [(name, child) for name, child in children.items() if child is not None]


def has_parameters(module: torch.nn.Module) -> bool:
    pending, seen = [module], set()
    while pending:
        if id(module := pending.pop()) not in seen:
            seen.add(id(module))
            if any(each is not None for each in _own_attributes(module).get("_parameters", {}).values()):
                return True
            pending += [child for _, child in named_children(module)]
    return False


def is_training(module: torch.nn.Module) -> bool:
    own = _own_attributes(module)
    return bool(own["training"] if "training" in own else module.training)  # TorchScript keeps it elsewhere


def first_shape(values: Iterable[Any]) -> Sequence[int] | None:
    """That of the first tensor. No subclass and no mode notices the question."""
    for value in values:
        if issubclass(type(value), torch.Tensor):
            with torch._C.DisableTorchFunction():
                return None if value.is_nested else value.shape
    return None


def only_torch_sees_the_closure(stepping: torch.optim.Optimizer) -> bool:
    """Whether the optimizer's ``step`` is torch's own, and its arguments reach no hooks but our two."""
    with or_give_up("--auto", "parts of a closure will count as the optimizer's"):
        module: Any = sys.modules["torch.optim.optimizer"]
        hooks = (
            *(module._global_optimizer_pre_hooks, module._global_optimizer_post_hooks),
            *(stepping._optimizer_step_pre_hooks, stepping._optimizer_step_post_hooks),
        )
        return type(stepping).step.__module__.startswith("torch.optim.") and sum(map(len, hooks)) == 2
    return False


def is_in_an_optimizers_step() -> bool:
    return is_called_by("torch.optim.optimizer", "wrapper")


def is_torchs_private(module_name: object) -> bool:
    """Whether a Python module is one of torch's private ones, where its compilers live."""
    return str(module_name).startswith("torch._")


def collectives() -> Iterator[tuple[str, str | None]]:
    """Each way into a collective and its name, which is None for a wait.

    Dynamo knows the public functions by identity, so these lie below them: the methods of a process group,
    and the bindings of the functional ops, which reach a group in C++.
    """
    if torch.distributed.is_available():
        for name, methods in _COLLECTIVES.items():
            for method in methods.split():
                if hasattr(torch.distributed.ProcessGroup, method):  # releases differ in which they have
                    yield f"torch.distributed:ProcessGroup.{method}", name
        yield "torch.distributed:Work.wait", None
        for kind, ops in _FUNCTIONAL.items():
            for space, op in itertools.product(_FUNCTIONAL_SPACES, ops.split()):
                if hasattr(getattr(torch.ops, space), op):
                    yield f"torch:ops.{space}.{op}._op", kind


def keep_scriptable(target: str) -> None:
    """TorchScript knows an op by the identity of its binding, so it must learn of the one in its place."""
    if target.startswith("torch:ops."):
        _, space, op, _ = target.split(".")
        register = private(torch.jit, "_builtins._register_builtin", otherwise=None, loss=_SCRIPT_LOSS)
        if register is not None:
            register(getattr(getattr(torch.ops, space), op).op, f"{space}::{op}")


def awaited_by(value: object) -> list[Hashable]:
    """What ties a collective's result to the wait for it: a ``Work``, or the memory of some tensors."""
    if isinstance(value, list):
        return [key for each in value for key in awaited_by(each)]
    if type(value) is torch.Tensor:
        with ignoring(RuntimeError), torch._C.DisableTorchFunction():  # under vmap, for one, it has no memory
            return [("memory", value.untyped_storage().data_ptr())]
    return [id(value)]


def unwrapped(module: Any) -> Any:
    """Without the wrappers of ``torch.compile``, checkpointing, DDP and FSDP."""
    while True:
        children = _own_attributes(module).get("_modules", {})
        names = ["module"] if issubclass(type(module), _PARALLEL) else _WRAPPED
        if (inner := next((children[name] for name in names if name in children), None)) is None:
            return module
        module = inner


def class_name(module: object) -> str:
    """``fully_shard`` moves a module into a subclass of its own."""
    kind = type(module)
    is_sharded = any(base.__name__ == "FSDPModule" for base in kind.__bases__)
    return (kind.__bases__[-1] if is_sharded else kind).__name__
