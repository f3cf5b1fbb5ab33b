"""Which modules have a range. Nothing is stored on them, so their pickles and copies are as before."""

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
"""For each of some modules, the number of its parent among them and its name there, or None for a root."""


class _Claim:
    def __init__(self, module: torch.nn.Module, emitter: Emitter) -> None:
        self.emitter = emitter
        self.module = weakref.ref(module, functools.partial(_shown.pop, id(module)))


_claims = WeakTable[torch.nn.Module, list[_Claim]]()
"""Each module's ranges, oldest first. The oldest is shown, so annotating twice doubles nothing."""
_shown: dict[int, Emitter] = {}
"""By the module's id. Each call of a module looks here, so it is a plain dict."""
_claims_by_class = WeakTable[type, WeakTable[_Claim, None]]()
watchers: list[Callable[..., Any]] = []
originals: list[Mapping[Any, torch.nn.Module]] = []
"""While a tracer calls proxies in place of modules, the module of each proxy."""
_adopters: list[Callable[[torch.nn.Module], object]] = []


@never_compiled
def emitter_of(module: torch.nn.Module) -> Emitter | None:
    if originals:
        module = call_without_dynamo(_original, module)
    if _adopters and id(module) not in _shown:
        call_without_dynamo(_adopters[-1], module)
    return _shown.get(id(module))


def _original(module: torch.nn.Module) -> torch.nn.Module:
    found = next((each[module] for each in originals if module in each), None)
    return module if found is None else _original(found)


def emitters_along(routes: Routes, roots: Iterable[Callable[[], Any]]) -> tuple[Emitter | None, ...]:
    """The range of each module that ``routes`` lead to from the weak references ``roots``, if it has one."""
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
    """Give a module that has a range another one, for its calls from now on."""
    if id(module) in _shown:
        _shown[id(module)] = emitter


def watch_calls(watcher: Callable[..., Any]) -> None:
    """``watcher(module, call, args, kwargs)`` makes each eager call, by ``call(module, args, kwargs)``."""
    watchers.append(watcher)


def adopt_with(adopter: Callable[[torch.nn.Module], object]) -> Callable[[], None]:
    """Give each module that is called without a range to ``adopter`` first. Returns the undo."""
    _adopters.append(adopter)
    return lambda: _adopters.remove(adopter)


def classes_of(module: torch.nn.Module) -> list[type]:
    """Its class, and the one that a lazy module takes at its first call."""
    kind = type(module)
    if issubclass(kind, torch.nn.modules.lazy.LazyModuleMixin) and isinstance(module.cls_to_become, type):
        return [kind, module.cls_to_become]
    return [kind]


def annotated_classes() -> list[type]:
    return [kind for kind in _claims_by_class.keys() if _claims_by_class[kind]]


def may_have_a_range(kind: type) -> bool:
    """Subclasses count, since FSDP and parametrizations move a module into one."""
    return any(_claims_by_class.get(base) and base is not torch.nn.Module for base in kind.__mro__)


def claim(module: torch.nn.Module, emitter: Emitter) -> Callable[[], object]:
    """Give ``module`` this range until it dies, or the result is called."""
    own = _Claim(module, emitter)
    _claims.setdefault(module, []).append(own)
    _shown.setdefault(id(module), emitter)
    for kind in classes_of(module):
        _claims_by_class.setdefault(kind, WeakTable())[own] = None
    return functools.partial(_release, weakref.ref(own))


def _release(reference: Callable[[], _Claim | None]) -> None:
    """A claim lives only in its module's list, so its end also takes it out of its classes' tables."""
    released = reference()
    if released is None or (module := released.module()) is None:
        return
    _claims[module].remove(released)
    if _claims[module]:
        _shown[id(module)] = _claims[module][0].emitter
    else:
        del _shown[id(module)]
