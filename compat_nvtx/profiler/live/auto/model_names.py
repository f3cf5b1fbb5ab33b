"""Name models for ``run --modules`` and ``--auto``, after their class or the caller's variable."""

import functools
import heapq
import itertools
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from ....internals.modules import attributes_of, is_a_built_module, named_children, unwrapped
from ....internals.places import locals_of
from ....util.signals import builtin_callback
from ....util.weak import WeakTable
from .traced_frames import traced_variables

_LIBRARIES = ("torch.", f"{__name__.partition('.')[0]}.")


class _Name(NamedTuple):
    text: str
    watcher: object
    """This weak reference releases the name's number when the model is garbage collected."""


_names = WeakTable[object, _Name]()
_numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
_freed: defaultdict[str, list[int]] = defaultdict(list)
"""This holds, for each name, a heap of the numbers that can be reused."""
_paths = WeakTable[torch.nn.Module, WeakTable[torch.nn.Module, str]]()


def give_name(model: torch.nn.Module, wanted: str) -> tuple[str, Callable[[], object]]:
    """Return a unique name (``NAME``, ``NAME #2``, ...) for the model, and a function that releases it."""
    number = heapq.heappop(_freed[wanted]) if _freed[wanted] else next(_numbers[wanted])
    free_number = functools.partial(heapq.heappush, _freed[wanted], number)
    text = wanted if number == 1 else f"{wanted} #{number}"
    _names[model] = _Name(text, weakref.ref(model, builtin_callback(free_number)))
    reference = weakref.ref(model)

    def free() -> None:
        if (living := reference()) in _names:
            _names.discard(living)
            free_number()

    return text, free


def name_of(model: object) -> str | None:
    name = _names.get(model)
    return None if name is None else name.text


def submodules(parent: torch.nn.Module, prefix: str, seen: set[int]) -> Iterator[tuple[str, torch.nn.Module]]:
    for name, child in named_children(parent):
        if id(module := unwrapped(child)) not in seen:
            seen.add(id(module))
            yield prefix + name, module
            yield from submodules(module, f"{prefix}{name}.", seen)


def callers_name(model: torch.nn.Module) -> str | None:
    """Return the model's attribute name in the nearest caller, or else its outermost variable name."""
    found = None
    for global_variables, local_variables in itertools.chain(traced_variables(), _running_variables()):
        if not str(global_variables.get("__name__")).startswith(_LIBRARIES):
            if name := _attribute_name(local_variables.get("self"), model):
                return name
            found = _name_in(global_variables, model) or _name_in(local_variables, model) or found
    return found


def _running_variables() -> Iterator[tuple[Mapping[str, Any], Mapping[str, Any]]]:
    frame = sys._getframe().f_back
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith(_LIBRARIES):
            yield frame.f_globals, locals_of(frame)
        frame = frame.f_back


def _attribute_name(owner: object, model: torch.nn.Module) -> str | None:
    if not is_a_built_module(owner):
        return _name_in(attributes_of(owner), model)
    if model not in (_paths.get(owner) or ()):  # kept, since each layer of `for layer in self.layers` asks
        _paths[owner] = WeakTable()
        for path, module in submodules(owner, "", {id(owner)}):
            _paths[owner][module] = path
    return _paths[owner].get(model) or _name_in(attributes_of(owner), model)


def _name_in(variables: Mapping[str, Any], model: torch.nn.Module) -> str | None:
    for name, value in list(variables.items()):
        if issubclass(type(value), torch.nn.Module) and unwrapped(value) is model and name != "self":
            return str(name)
    return None
