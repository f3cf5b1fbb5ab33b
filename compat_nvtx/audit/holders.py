"""The places where a Python object keeps others. None of the user's code runs to read or set them."""

import collections
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .paths import installed_path, is_users

_ABSENT = object()
_ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
_CONTAINERS: tuple[Any, ...] = (collections.OrderedDict, dict, list, collections.deque, set, tuple, frozenset)
_PLAIN_RECORDS = (types.SimpleNamespace, collections.UserDict, collections.UserList)


class Holder(NamedTuple):
    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], object] | None = None


def is_code(value: object) -> bool:
    return issubclass(type(value), type | types.FunctionType | types.ModuleType)


def is_atom(value: object) -> bool:
    return type(value) in _ATOMS


def holders_of(value: Any) -> Iterator[Holder]:
    kind = type(value)
    if kind is types.FunctionType:
        yield from _of_function(value)
    elif kind is types.MethodType:
        yield Holder(lambda: [value.__self__, value.__func__])
    elif kind in (staticmethod, classmethod):
        yield Holder(lambda: [value.__func__])
    elif issubclass(kind, functools.partial):
        yield Holder(lambda: [value.func, value.args, value.keywords])
    elif issubclass(kind, type):
        yield from _of_class(value)
    elif not issubclass(kind, types.ModuleType):
        if base := next((each for each in _CONTAINERS if issubclass(kind, each)), None):
            yield _of_container(value, base)
        # The standard library's objects are loggers, queues, threads and the like.
        if issubclass(kind, _PLAIN_RECORDS) or _package_of(kind) not in sys.stdlib_module_names:
            yield from _of_instance(value)


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _of_container(value: Any, base: Any) -> Holder:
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


def _of_instance(value: Any) -> Iterator[Holder]:
    kind = type(value)
    # A lazy module or parameter takes another class at its first call.
    yield Holder(lambda: [type(value)], lambda saved: object.__setattr__(value, "__class__", saved[0]))
    if kind.__dictoffset__:
        yield _of_container(object.__getattribute__(value, "__dict__"), dict)
    for base in kind.__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                yield _variable(*(functools.partial(each, value) for each in _accessors(slot)))


def _accessors(slot: Any) -> tuple[Any, Any, Any]:
    return slot.__get__, slot.__set__, slot.__delete__


def _variable(get: Callable[[], Any], put: Callable[[Any], object], delete: Callable[[], object]) -> Holder:
    def read() -> list[Any]:
        try:
            return [get()]
        except (AttributeError, KeyError, ValueError):
            return [_ABSENT]

    return Holder(read, lambda saved: delete() if saved[0] is _ABSENT else put(saved[0]))


def _entries(namespace: dict[str, Any], names: Iterable[str]) -> Iterator[Holder]:
    accessors = namespace.__getitem__, namespace.__setitem__, namespace.__delitem__
    for name in names:
        if name in namespace:
            yield _variable(*(functools.partial(each, name) for each in accessors))


def _of_class(kind: type) -> Iterator[Holder]:
    if _package_of(kind) in ("torch", "compat_nvtx", *sys.stdlib_module_names):
        return
    yield Holder(lambda: list(kind.__bases__))
    for name in list(vars(kind)):
        yield _variable(
            functools.partial(vars(kind).__getitem__, name),
            functools.partial(type.__setattr__, kind, name),
            functools.partial(type.__delattr__, kind, name),
        )


def _of_function(function: Any) -> Iterator[Holder]:
    yield Holder(lambda: [function.__defaults__, function.__kwdefaults__, vars(function)])
    for cell in function.__closure__ or ():
        yield _variable(*(functools.partial(each, cell) for each in _accessors(types.CellType.cell_contents)))
    if is_users(function.__code__.co_filename):
        names = set(_names_in(function.__code__))
        yield from _entries(function.__globals__, names)
        for module in map(function.__globals__.get, names):
            if type(module) is types.ModuleType and _is_beside_the_model(module):
                yield from _entries(vars(module), names)


def _is_beside_the_model(module: types.ModuleType) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and is_users(file) and installed_path(file) is None


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)
