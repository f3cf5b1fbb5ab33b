"""Count the memory of the tensors that exist now, by device and by category."""

import bisect
import gc
import operator
import sys
import traceback
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, compress, repeat, starmap
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...internals.modules import is_a_built_module, named_children
from ...internals.places import locals_of, without_collections
from ...util.signals import ignoring
from .marks import OTHER

WEIGHTS, GRADIENTS, OPTIMIZER_STATE = "weights", "gradients", "optimizer state"
_OF_INTEREST = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer)
_FROZEN_BY_PYTHON_ITSELF = 1000
_Base: Any = torch._C.TensorBase  # through which no subclass runs code of its own


class Stored(NamedTuple):
    storage: Any
    kind: str


class Census:
    """A count of tensor memory as weights, gradients, optimizer state and other tensors.

    It covers the given modules and optimizers, or else everything that Python can reach. Create it under
    ``unobserved()``, so that the user's dispatch and function modes do not see it.
    """

    def __init__(self, owners: Iterable[object] | None = None) -> None:
        self.borrowed = 0
        """These are the CPU bytes that are backed by a file or an array, and not by torch's allocator."""
        self.sizes = defaultdict[str, Counter[str]](Counter)
        """This maps each device to its bytes in each category."""
        self.owned: list[Stored] = []
        """These are the storages that own their memory, which is freed when they die."""
        self._found: dict[int, Stored] = {}
        objects = _in_the_heap() if owners is None else _with_submodules(owners)
        tensors = _instances(objects, torch.Tensor)
        weights = _instances(tensors, torch.nn.Parameter)
        for module in _instances(objects, torch.nn.Module):
            fields = object.__getattribute__(module, "__dict__")
            weights += [*fields.get("_parameters", {}).values(), *fields.get("_buffers", {}).values()]
            packed = _instances(fields.values(), torch.ScriptObject)
            self.sizes["cpu"][WEIGHTS] += sum(map(_size_if_packed, packed))
        self._note(weights, WEIGHTS)
        self._note(map(_gradient_of, [*tensors, *_instances(weights, torch.Tensor)]), GRADIENTS)
        for optimizer in _instances(objects, torch.optim.Optimizer):
            states = object.__getattribute__(optimizer, "__dict__").get("state", {})
            self._note(states.keys(), WEIGHTS)
            for state in _instances(states.values(), dict):
                self._note(state.values(), OPTIMIZER_STATE)
        self._note(tensors, OTHER)
        for stored in _frozen.storages() if owners is None else ():
            self._found.setdefault(id(stored.storage), stored)
        self._add_up()

    def _note(self, values: Iterable[object], kind: str) -> None:
        for tensor in _instances(values, torch.Tensor):
            if (storage := _storage_of(tensor)) is not None:
                self._found.setdefault(id(storage), Stored(storage, kind))
            elif type(tensor) is not torch.Tensor and kind != OTHER:  # it wraps other tensors
                fields = [*object.__getattribute__(tensor, "__dict__").values(), _local_shard_of(tensor)]
                inner = _instances(fields, torch.Tensor)
                self._note((each for each in inner if each is not tensor), kind)

    def _add_up(self) -> None:
        borrowed = []
        for stored in self._found.values():
            storage, kind = stored
            if storage.device.type != "cpu" or (storage.resizable() and not storage.is_shared()):
                self.owned.append(stored)
                self.sizes[str(storage.device)][kind] += storage.nbytes()
            else:
                borrowed.append(stored)
        self._found.clear()
        self._add_borrowed(borrowed)

    def _add_borrowed(self, borrowed: list[Stored]) -> None:
        """Count storages that torch's allocator does not own, and overlapping views of an array only once.

        Other tensors in mapped files, such as a data set or a worker's batch, are left out.
        """
        if not borrowed:
            return
        mapped, counted_to = _MappedFiles(), 0
        for storage, kind in sorted(borrowed, key=lambda each: each.storage.data_ptr()):
            start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
            if kind != OTHER or not mapped.holds(start):
                self.sizes["cpu"][kind] += (size := max(end - max(start, counted_to), 0))
                self.borrowed += size
                counted_to = max(counted_to, end)


def _in_the_heap() -> list[object]:
    return [*_objects_whose_type(issubclass, _OF_INTEREST), *_frozen.objects()]


def owners_in_the_heap() -> list[object]:
    """Return all modules and optimizers. It takes a tenth of a second for each million objects."""
    return [each for each in _in_the_heap() if not _instances([each], torch.Tensor)]


def held_by_python() -> list[object]:
    """Return all modules, optimizers and tensors, except tensors that C++ also holds, as autograd does."""
    return [
        each for each in _in_the_heap() if not _instances([each], torch.Tensor) or _Base._use_count(each) == 1
    ]


def _with_submodules(owners: Iterable[object]) -> list[object]:
    pending, found = list(owners), dict[int, object]()
    while pending:
        if id(owner := pending.pop()) not in found:
            found[id(owner)] = owner
            pending += [child for _, child in named_children(owner)] if is_a_built_module(owner) else []
    return list(found.values())


def _local_shard_of(tensor: object) -> object:
    """Return this rank's shard of a ``DTensor``, which is kept in a slot, or None for other tensors."""
    with ignoring(AttributeError):
        return object.__getattribute__(tensor, "_local_tensor")
    return None


class _MappedFiles:
    def __init__(self) -> None:
        self._edges: list[int] = []
        with ignoring(OSError):  # only Linux tells
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                addresses, _, _, _, inode, *_ = line.split()
                if int(inode):
                    self._edges += [int(each, 16) for each in addresses.split(b"-")]

    def holds(self, address: int) -> bool:
        return bisect.bisect_right(self._edges, address) % 2 == 1


def _instances(values: Iterable[Any], kind: type) -> list[Any]:
    """Return the values of this type. ``isinstance`` is avoided, as it asks a proxy for its ``__class__``."""
    return [value for value in values if type.__subclasscheck__(kind, type(value))]


def _storage_of(tensor: object) -> Any:
    """Return the tensor's storage, or None if it has no memory of its own."""
    with ignoring(RuntimeError):
        storage = _Base.untyped_storage(tensor)
        return storage if storage.device.type != "meta" and storage.data_ptr() else None
    return None


def _gradient_of(tensor: torch.Tensor) -> object:
    with ignoring(RuntimeError):
        return _Base.grad.__get__(tensor) if _Base.is_leaf.__get__(tensor) else None
    return None


def _size_if_packed(value: Any) -> int:
    """Return the bytes of a quantized layer's weights, which are packed in a C++ object, or else 0."""
    with ignoring(RuntimeError, AttributeError):
        if ".quantized." in value._type().qualified_name():
            return sum(tensor.nbytes for tensor in _tensors_in(value.__getstate__()))
    return 0


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _tensors_in(each)


def _objects_whose_type(passes: Callable[[type, Any], bool], operand: object) -> list[object]:
    """Return the gc-tracked objects for which the builtin ``passes(type(object), operand)`` is true.

    Another thread's ``tuple(generator)`` raises if anyone else refers to its unfinished tuple. So the list of
    all objects is made, searched and emptied by builtins alone, between which no other thread can run.
    """
    everything: list[object] = []
    found: list[object] = []
    # These two iterators do nothing until they are read.
    listing = chain.from_iterable(starmap(gc.get_objects, [()]))
    searching = compress(everything, map(passes, map(type, everything), repeat(operand)))
    steps = partial(everything.extend, listing), partial(found.extend, searching), everything.clear
    with without_collections():
        list(map(operator.methodcaller("__call__"), steps))
    return found


class _Frozen:
    """Finds the modules, optimizers and tensors that ``gc.freeze()`` hides from ``gc.get_objects()``.

    They can still be reached through references, but that takes seconds, so they are cached. A tensor is
    cached by its storage, since a weak reference to the tensor itself would make ``swap_tensors`` fail.
    """

    def __init__(self) -> None:
        self._count = 0
        self._objects: list[weakref.ref[object]] = []
        self._storages: list[tuple[weakref.ref[object], str]] = []

    def objects(self) -> list[object]:
        """Return the frozen modules and optimizers, searching again if more objects have been frozen."""
        count = gc.get_freeze_count()
        if count <= _FROZEN_BY_PYTHON_ITSELF:
            self._objects, self._storages = [], []
        elif count > self._count:
            self._find()
        self._count = count
        return [each for reference in self._objects if (each := reference()) is not None]

    def storages(self) -> list[Stored]:
        return [Stored(each, kind) for reference, kind in self._storages if (each := reference()) is not None]

    def _find(self) -> None:
        listed = _objects_whose_type(operator.is_not, tuple)  # a finished tuple is found through its owner
        newest: list[object] = [
            *listed,
            sys.modules,
            *(locals_of(frame) for frame, _ in traceback.walk_stack(None)),
        ]
        found = {id(each): each for each in newest}
        # Early releases of Python 3.12 list freed objects among its referents, and touching one hangs `gc`.
        unsafe = sys.modules.get("_asyncio")
        while newest := [each for each in newest if each is not unsafe]:
            referred = {id(each): each for each in gc.get_referents(*newest) if gc.is_tracked(each)}
            newest = [each for identity, each in referred.items() if identity not in found]
            found.update(referred)
        for each in listed:
            found.pop(id(each), None)
        self._objects, self._storages = [], []
        hidden = [each for each in found.values() if issubclass(type(each), _OF_INTEREST)]
        # These can refer to themselves, and would then keep every tensor alive.
        found.clear()
        listed.clear()
        for each in hidden:
            if not _instances([each], torch.Tensor):
                self._objects.append(weakref.ref(each))
            elif (storage := _storage_of(each)) is not None:
                kind = WEIGHTS if _instances([each], torch.nn.Parameter) else OTHER
                self._storages.append((weakref.ref(storage), kind))


_frozen = _Frozen()
