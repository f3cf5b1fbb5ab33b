"""Run callbacks when a module is imported, so that we never trigger a slow compiler import ourselves."""

import importlib.util
import sys
import threading
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

_actions: dict[str, list[Callable[[], None]]] = {}


class _Finder:
    """An import hook that runs the ``after_import`` callbacks right after a module's body."""

    def __init__(self) -> None:
        self._searching: set[tuple[str, int]] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _actions or (search := (name, threading.get_ident())) in self._searching:
            return None
        self._searching.add(search)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.discard(search)
        if spec is None or spec.loader is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            for action in _actions.pop(module.__name__, ()):
                action()
            if not _actions:  # copy the list, since another thread may be iterating over it
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

        loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec


_finder = _Finder()


def after_import(name: str, action: Callable[[], None]) -> None:
    """Call ``action`` once the module is loaded, and before any other module can import from it."""
    if name in sys.modules:
        action()
        return
    _actions.setdefault(name, []).append(action)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def is_importing_from(package: str) -> bool:
    """Return whether this thread is in the middle of importing one of the package's submodules."""
    bodies = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
    return any(str(frame.f_globals.get("__name__")).startswith(f"{package}.") for frame in bodies)
