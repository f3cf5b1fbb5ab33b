"""Put back what running a model changes."""

import contextlib
import operator
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..errors import describe
from ..internals import tensors
from .holders import Holder, holders_of, is_atom, is_code, is_tensor

MAX_OBJECTS = 500_000


class _Snapshot:
    """Every object that ``roots`` reach, nearest first, with what each holds now."""

    def __init__(self, roots: object) -> None:
        self.objects: list[Any] = [roots]
        self.held: dict[int, list[tuple[Holder, list[Any]]]] = {id(roots): []}
        self.failure: Exception | None = None
        self._owners: defaultdict[int, list[Any]] = defaultdict(list)
        for value in self.objects:
            try:
                self._take(value)
            except Exception as error:
                self.failure = self.failure or error

    def _take(self, value: Any) -> None:
        held = self.held[id(value)] = [(holder, holder.read()) for holder in holders_of(value)]
        gradient = [tensors.gradient_of(value)] if is_tensor(value) else []
        for child in (*gradient, *(each for _, content in held for each in content)):
            if is_atom(child):
                continue
            if id(child) not in self.held:
                if len(self.objects) >= MAX_OBJECTS:
                    raise OverflowError(f"the model reaches more than {MAX_OBJECTS:,} objects")
                self.held[id(child)] = []
                self.objects.append(child)
            self._owners[id(child)].append(value)

    def stateful(self) -> set[int]:
        """Tensors, modules, and the data that holds one, however deep."""
        found = [each for each in self.objects if is_tensor(each) or _is_module(each)]
        identities = set(map(id, found))
        for value in found:
            for owner in self._owners[id(value)]:
                if id(owner) not in identities and not is_code(owner):
                    identities.add(id(owner))
                    found.append(owner)
        return identities

    def of_modules(self) -> set[int]:
        modules = filter(_is_module, self.objects)
        return {id(each) for module in modules for _, content in self.held[id(module)] for each in content}


def _is_module(value: object) -> bool:
    return issubclass(type(value), torch.nn.Module)


class _Saved:
    def __init__(self, roots: object, warn: Callable[[str], object]) -> None:
        self._roots, self._warn = roots, warn
        self._before = _Snapshot(roots)
        self._restores: list[tuple[Any, tensors.Restore]] = []
        if self._before.failure:
            warn(f"The audit may have changed some of the model's state: {describe(self._before.failure)}")
        for value in self._before.objects:
            with self._or_warn(value):
                if is_tensor(value):
                    self._restores.append((value, tensors.save(value)))
                elif type(value) is torch.Generator:
                    self._restores.append((value, _save_generator(value)))

    def restore(self) -> None:
        """An object with no tensor in it, such as a log or a registry, stays as the model left it."""
        before, after = self._before, _Snapshot(self._roots)
        stateful, of_modules = before.stateful() | after.stateful(), before.of_modules()
        for value in before.objects:
            for holder, saved in before.held[id(value)]:
                with self._or_warn(value):
                    now = holder.read()
                    if holder.write is None or (
                        len(now) == len(saved) and all(map(operator.is_, now, saved))
                    ):
                        continue
                    is_state = not is_code(value) and (id(value) in stateful or id(value) in of_modules)
                    if is_state or not stateful.isdisjoint(map(id, (*saved, *now))):
                        holder.write(saved)
        for value, restore in self._restores:
            with self._or_warn(value):
                restore()

    @contextlib.contextmanager
    def _or_warn(self, value: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(f"The audit could not restore a {type(value).__name__}: {describe(error)}")


def _save_generator(generator: torch.Generator) -> tensors.Restore:
    state = generator.get_state()

    def restore() -> None:
        generator.set_state(state)

    return restore


@contextlib.contextmanager
def preserved(*roots: object, warn: Callable[[str], object] = lambda _: None) -> Iterator[None]:
    """The tensors and modules that ``roots`` reach, whatever holds them, and the random state."""
    with contextlib.ExitStack() as stack:
        stack.callback(_Saved(roots, warn).restore)
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
        stack.enter_context(torch.random.fork_rng(devices))
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield
