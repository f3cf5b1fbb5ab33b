"""For ``run --modules`` and ``--auto``: a module that is called without a range is taken for a model."""

import itertools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ..compiler.activate import annotate_module, intercept_modules
from ..compiler.plan.module_ranges import adopt_with
from ..internals.training import attributes_of, class_name, is_a_built_module, is_torchs_private, unwrapped
from ..listeners.nvtx.emitters import emitter_for_name

_LIBRARIES = ("torch.", f"{__name__.partition('.')[0]}.")

_models: "weakref.WeakValueDictionary[str, torch.nn.Module]" = weakref.WeakValueDictionary()
_names: dict[int, str] = {}


def annotate_every_model(*, by_owner: bool = False) -> None:
    """A model is named by its class, or as the code that calls it names it."""

    def adopt(model: torch.nn.Module) -> None:
        is_compilers = isinstance(model, torch.fx.GraphModule) or is_torchs_private(type(model).__module__)
        if is_compilers or unwrapped(model) is not model:
            return
        wanted = (by_owner and _owners_name(model)) or class_name(model)
        names = itertools.chain([wanted], (f"{wanted} #{number}" for number in itertools.count(2)))
        _models[name := next(each for each in names if each not in _models)] = model
        _names[id(model)] = name
        weakref.finalize(model, _names.pop, id(model), None)
        for path, module in [(name, model), *_submodules(model, "", {id(model)})]:
            annotate_module(module, emitter_for_name(path))

    intercept_modules()
    adopt_with(adopt)


def name_of(model: object) -> str | None:
    return _names.get(id(model))


def _submodules(
    parent: torch.nn.Module, prefix: str, seen: set[int]
) -> Iterator[tuple[str, torch.nn.Module]]:
    for name, child in parent.named_children():
        if id(module := unwrapped(child)) not in seen:
            seen.add(id(module))
            yield prefix + name, module
            yield from _submodules(module, f"{prefix}{name}.", seen)


def _owners_name(model: torch.nn.Module) -> str | None:
    """An attribute of the nearest caller that has it, or else the outermost variable: the script's own."""
    found, frame = None, sys._getframe().f_back
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith(_LIBRARIES):
            if name := _name_in(attributes_of(owner := frame.f_locals.get("self")), model):
                return name
            if is_a_built_module(owner):  # as in `for layer in self.layers`
                if name := _name_in(dict(_submodules(owner, "", {id(owner)})), model):
                    return name
            found = _name_in(frame.f_globals, model) or _name_in(frame.f_locals, model) or found
        frame = frame.f_back
    return found


def _name_in(variables: Any, model: torch.nn.Module) -> str | None:
    for name, value in list(variables.items()):
        if issubclass(type(value), torch.nn.Module) and unwrapped(value) is model and name != "self":
            return str(name)
    return None
