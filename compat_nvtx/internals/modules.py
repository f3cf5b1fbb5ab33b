"""How torch holds and wraps modules. None of the program's own code runs to read those."""

import operator
import types
from collections.abc import Mapping
from typing import Any, TypeGuard

import torch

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


def is_torchs_private(module_name: object) -> bool:
    """Whether a Python module is one of torch's private ones, where its compilers live."""
    return str(module_name).startswith("torch._")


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
