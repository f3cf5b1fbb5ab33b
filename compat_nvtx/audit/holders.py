"""Read and write the references that a Python object holds, without running any of the user's code."""

import argparse
import collections
import contextlib
import functools
import inspect
import io
import socket
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .paths import installed_path, is_users

_ABSENT = object()
_ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
_CONTAINERS: tuple[Any, ...] = (collections.OrderedDict, dict, list, collections.deque, set, tuple, frozenset)
# These standard library classes hold plain data. Others, such as loggers and queues, are not model state.
_DATA_CLASSES = (
    types.SimpleNamespace,
    argparse.Namespace,
    threading.local,
    collections.UserDict,
    collections.UserList,
    collections.ChainMap,
)
_RUNNING = (io.IOBase, socket.socket, threading.Thread, types.GeneratorType, types.CoroutineType)
_RUNNING_PACKAGES = ("queue", "_queue", "multiprocessing", "concurrent", "asyncio", "itertools")


class Holder(NamedTuple):
    """Accessors for one group of references, such as an object's ``__dict__`` or a list's items.

    ``write`` puts back what ``read`` returned. It is None where the references are only followed, and never
    restored.
    """

    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], object] | None = None


def is_atom(value: object) -> bool:
    """Return whether the value is a number, a string, bytes or None, which refer to no other object."""
    return type(value) in _ATOMS


def is_code(value: object) -> bool:
    """Return whether the value is a class, a function or a Python module."""
    return issubclass(type(value), type | types.FunctionType | types.ModuleType)


def is_container(value: object) -> bool:
    return issubclass(type(value), _CONTAINERS)


def is_running(value: object) -> bool:
    """Return whether the value's state cannot be rewound, as with a thread, file, queue or iterator."""
    kind = type(value)
    return issubclass(kind, _RUNNING) or _package_of(kind) in _RUNNING_PACKAGES or hasattr(kind, "__next__")


def holders_of(value: Any) -> Iterator[Holder]:
    """Yield a ``Holder`` for each group of references in ``value`` that could lead to model state."""
    kind = type(value)
    if kind is types.FunctionType:
        yield Holder(lambda: list(_variables_of(value)))
    elif kind is types.MethodType:
        yield Holder(lambda: [value.__self__, value.__func__])
    elif kind in (staticmethod, classmethod):
        yield Holder(lambda: [value.__func__])
    elif kind is weakref.ref:
        yield Holder(lambda: [value()])
    elif kind is types.MappingProxyType:
        yield Holder(lambda: list(value.values()))
    elif issubclass(kind, functools.partial):
        yield Holder(lambda: [value.func, *value.args, *value.keywords.values()])
    elif issubclass(kind, type):
        if _is_project_module(sys.modules.get(value.__module__)):
            yield Holder(lambda: [*value.__bases__, *vars(value).values()])
    elif not issubclass(kind, types.ModuleType):
        if base := next((each for each in _CONTAINERS if issubclass(kind, each)), None):
            yield _container_holder(value, base)
        if issubclass(kind, _DATA_CLASSES) or _package_of(kind) not in sys.stdlib_module_names:
            yield from _instance_holders(value)


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _container_holder(value: Any, base: Any) -> Holder:
    if base in (tuple, frozenset):
        return Holder(lambda: list(base.__iter__(value)))

    def read() -> list[Any]:
        if issubclass(base, dict):
            return [each for item in list(base.items(value)) for each in item]
        return list(base.__iter__(value))

    def write(content: list[Any]) -> None:
        base.clear(value)
        if issubclass(base, dict):
            for key, each in zip(content[::2], content[1::2], strict=True):
                base.__setitem__(value, key, each)
        else:
            (base.update if base is set else base.extend)(value, content)

    return Holder(read, write)


def _instance_holders(value: Any) -> Iterator[Holder]:
    kind = type(value)
    # A lazy module or parameter changes its class on its first call, so the class is saved too.
    yield Holder(lambda: [type(value)], lambda saved: object.__setattr__(value, "__class__", saved[0]))
    if issubclass(kind, threading.local):
        yield _container_holder(vars(value), dict)
    elif kind.__dictoffset__:
        yield _container_holder(object.__getattribute__(value, "__dict__"), dict)
    for base in kind.__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                yield _slot_holder(value, slot)


def _slot_holder(value: Any, slot: Any) -> Holder:
    def read() -> list[Any]:
        try:
            return [slot.__get__(value)]
        except AttributeError:
            return [_ABSENT]

    def write(saved: list[Any]) -> None:
        slot.__delete__(value) if saved[0] is _ABSENT else slot.__set__(value, saved[0])

    return Holder(read, write)


def _variables_of(function: Any) -> Iterator[Any]:
    """Yield a function's defaults, attributes and closure, and for project code the globals it names."""
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    yield from list(vars(function).values())
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            yield cell.cell_contents
    if _is_project_file(function.__code__.co_filename):
        names = list(_names_in(function.__code__))
        for value in map(function.__globals__.get, names):
            yield value
            if _is_project_module(value):
                yield from map(vars(value).get, names)


def _is_project_module(module: object) -> bool:
    """Return whether this is ``__main__`` or a user's module outside site-packages.

    The globals of an installed library are not treated as model state.
    """
    if type(module) is not types.ModuleType:
        return False
    file = vars(module).get("__file__")
    return module.__name__ == "__main__" or (isinstance(file, str) and _is_project_file(file))


def _is_project_file(file: str) -> bool:
    return is_users(file) and installed_path(file) is None


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)
