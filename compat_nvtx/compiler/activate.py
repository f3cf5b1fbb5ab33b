"""Patch each compiler when it is imported: that takes seconds, which a program without it never pays."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

from ..labels import Label
from .backends import tensorrt
from .plan import runtime
from .support import give_up

dynamo_is_patched = False


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self._name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self._action()

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _AfterImport(name, action))


def activate(range_type: type, range_for_label: Callable[[Label], object], *, timed: bool) -> None:
    runtime.range_for_label, runtime.timed = range_for_label, timed

    def patch() -> None:
        global dynamo_is_patched
        try:
            from .dynamo import module_variable
            from .dynamo.range_variable import recognise_kept_ranges

            recognise_kept_ranges(range_type)
            module_variable.install()
            dynamo_is_patched = True
        except Exception as error:
            give_up("tracing", error)

    after_import("torch._dynamo", patch)
    after_import("torch_tensorrt", tensorrt.install)
