"""Inspect ``nn.Module`` objects and their wrappers without running the user's code."""

import operator
import types
from collections.abc import Mapping
from typing import Any, TypeGuard

import torch

_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel

children_of = operator.attrgetter("_modules")
"""Return a module's dict of children, keyed by name."""


def _own_attributes(owner: object) -> Mapping[str, Any]:
    """Return ``vars(owner)``, bypassing any user ``__getattr__``, ``__getattribute__`` or property."""
    for kind in type(owner).__mro__:
        slot = vars(kind).get("__dict__")
        if isinstance(slot, types.GetSetDescriptorType | types.MemberDescriptorType):
            attributes: Mapping[str, Any] = slot.__get__(owner)
            return attributes
    return {}


def attributes_of(owner: object) -> dict[str, Any]:
    """Return an object's instance attributes, plus its children if it is a module."""
    children = named_children(owner) if is_a_built_module(owner) else []
    return {**_own_attributes(owner), **dict(children)}


def is_a_built_module(value: object) -> TypeGuard[torch.nn.Module]:
    """Return whether ``value`` is a module on which ``Module.__init__`` has run."""
    return issubclass(type(value), torch.nn.Module) and "_modules" in _own_attributes(value)


def named_children(module: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    """Return a module's children. Its own method could be overridden, and would hash each child."""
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
    own = object.__getattribute__(module, "__dict__")
    return bool(own["training"] if "training" in own else module.training)  # TorchScript keeps it elsewhere


def is_torchs_private(module_name: object) -> bool:
    """Return whether a Python module is one of torch's private ones, which hold its compilers."""
    return str(module_name).startswith("torch._")


def unwrapped(module: Any) -> Any:
    """Return the module inside any ``torch.compile``, checkpointing, DDP and FSDP wrappers."""
    while True:
        children = _own_attributes(module).get("_modules", {})
        names = ["module"] if issubclass(type(module), _PARALLEL) else _WRAPPED
        if (inner := next((children[name] for name in names if name in children), None)) is None:
            return module
        module = inner


def class_name(module: object) -> str:
    """Return the name of the module's class, ignoring the subclass that ``fully_shard`` creates."""
    kind = type(module)
    is_sharded = any(base.__name__ == "FSDPModule" for base in kind.__bases__)
    return (kind.__bases__[-1] if is_sharded else kind).__name__
