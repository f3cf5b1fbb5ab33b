"""Track which modules have a range. Nothing is stored on a module, so pickles and copies are unaffected."""

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from ...internals.modules import children_of
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...listeners.open_ranges.emitter import Emitter
from ...util.weak import WeakTable

Routes = tuple[tuple[int, str] | None, ...]
"""For each module, its parent's index in this tuple and its attribute name, or None for a root."""


class _Claim:
    """One annotation of one module. The module's entry in ``_shown`` is removed when the module is freed."""

    def __init__(self, module: torch.nn.Module, emitter: Emitter) -> None:
        self.emitter = emitter
        self.module = weakref.ref(module, functools.partial(_shown.pop, id(module)))


_claims = WeakTable[torch.nn.Module, list[_Claim]]()
"""Each module's annotations, oldest first. Only the oldest is used, so a module never has two ranges."""
_shown: dict[int, Emitter] = {}
"""Maps a module's id to its emitter. It is a plain dict because every module call reads it."""
_claims_by_class = WeakTable[type, WeakTable[_Claim, None]]()
watchers: list[Callable[..., Any]] = []
originals: list[Mapping[Any, torch.nn.Module]] = []
"""For each running export tracer that calls proxies of modules, a map from proxy to real module."""
_adopters: list[Callable[[torch.nn.Module], object]] = []


@never_compiled
def emitter_of(module: torch.nn.Module) -> Emitter | None:
    """Return the emitter of the module's range, or None if the module has no range."""
    if originals:
        module = call_without_dynamo(_original, module)
    if _adopters and id(module) not in _shown:
        call_without_dynamo(_adopters[-1], module)
    return _shown.get(id(module))


def _original(module: torch.nn.Module) -> torch.nn.Module:
    found = next((each[module] for each in originals if module in each), None)
    return module if found is None else _original(found)


def emitters_along(routes: Routes, roots: Iterable[Callable[[], Any]]) -> tuple[Emitter | None, ...]:
    """Follow ``routes`` from the weak references ``roots``, and return each module's emitter or None."""
    found: list[Any] = []
    starts = iter(roots)
    for route in routes:
        try:
            found.append(next(starts)() if route is None else children_of(found[route[0]])[route[1]])
        except (AttributeError, KeyError):
            found.append(None)
    emitters = tuple(map(_shown.get, map(id, found)))
    if _adopters and None in emitters:
        return tuple(None if module is None else emitter_of(module) for module in found)
    return emitters


def show_as(module: torch.nn.Module, emitter: Emitter) -> None:
    """Replace the range of an annotated module for its future calls."""
    if id(module) in _shown:
        _shown[id(module)] = emitter


def show_as_annotated() -> None:
    """Undo ``show_as`` for all modules, so that each has the range that it was annotated with."""
    for module in _claims.keys():
        if claims := _claims[module]:
            show_as(module, claims[0].emitter)


def watch_calls(watcher: Callable[..., Any]) -> None:
    """Route eager module calls through ``watcher(module, call, args, kwargs)``.

    The watcher must run the module with ``call(module, args, kwargs)``. Only the latest watcher is called.
    """
    watchers.append(watcher)


def adopt_with(adopter: Callable[[torch.nn.Module], object]) -> Callable[[], None]:
    """Let ``adopter`` annotate each module that is called without a range. Return an undo function."""
    _adopters.append(adopter)
    return lambda: _adopters.remove(adopter)


def classes_of(module: torch.nn.Module) -> list[type]:
    """Return the module's class and, for a lazy module, the class that it becomes on its first call."""
    kind = type(module)
    if issubclass(kind, torch.nn.modules.lazy.LazyModuleMixin) and isinstance(module.cls_to_become, type):
        return [kind, module.cls_to_become]
    return [kind]


def annotated_classes() -> list[type]:
    return [kind for kind in _claims_by_class.keys() if _claims_by_class[kind]]


def may_have_a_range(kind: type) -> bool:
    """Return whether a module of this class or of a base class other than ``Module`` is annotated.

    Base classes count because FSDP and parametrizations change a module's class to a subclass.
    """
    return any(_claims_by_class.get(base) and base is not torch.nn.Module for base in kind.__mro__)


def claim(module: torch.nn.Module, emitter: Emitter) -> Callable[[], object]:
    """Give ``module`` a range for as long as it lives. Return a function that removes the range."""
    own = _Claim(module, emitter)
    _claims.setdefault(module, []).append(own)
    _shown.setdefault(id(module), emitter)
    for kind in classes_of(module):
        _claims_by_class.setdefault(kind, WeakTable())[own] = None
    return functools.partial(_release, weakref.ref(own))


def _release(reference: Callable[[], _Claim | None]) -> None:
    """Remove a claim. That drops its only strong reference, so it also leaves ``_claims_by_class``."""
    released = reference()
    if released is None or (module := released.module()) is None:
        return
    _claims[module].remove(released)
    if _claims[module]:
        _shown[id(module)] = _claims[module][0].emitter
    else:
        del _shown[id(module)]
