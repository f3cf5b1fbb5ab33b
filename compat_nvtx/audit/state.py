"""Save and restore the state that running a model changes, such as buffers, caches and RNG state."""

import contextlib
import functools
import operator
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..internals.modules import is_a_built_module
from ..util.errors import describe
from .holders import Holder, holders_of, is_atom, is_code, is_container, is_running
from .internals import tensors

MAX_OBJECTS = 100_000


def _is_a(value: object, kinds: Any) -> bool:
    """Check the real type. Unlike ``isinstance``, this never reads a proxy's ``__class__``."""
    return issubclass(type(value), kinds)


class _Snapshot:
    """A breadth-first list of the objects reachable from ``roots``, with the references each holds now."""

    def __init__(self, roots: object) -> None:
        self.objects: list[Any] = [roots]
        self.held: dict[int, list[tuple[Holder, list[Any]]]] = {}
        self.failure: str | None = None
        self._children: dict[int, list[Any]] = {id(roots): []}
        for value in self.objects:
            try:
                self._visit(value)
            except Exception as error:
                self.failure = self.failure or describe(error)

    def _visit(self, value: Any) -> None:
        held = self.held[id(value)] = [(holder, holder.read()) for holder in holders_of(value)]
        children = [each for _, content in held for each in content if not is_atom(each)]
        if _is_a(value, torch.Tensor):
            children.append(tensors.gradient_of(value))
        elif is_a_built_module(value):
            # Ask the module, since TorchScript keeps these in C++. This also works past MAX_OBJECTS.
            children += [*value.children(), *value.parameters(False), *value.buffers(False)]
        self._children[id(value)] = children
        for child in children:
            if id(child) in self._children:
                continue
            if len(self.objects) < MAX_OBJECTS or _is_a(child, torch.Tensor | torch.nn.Module):
                self._children[id(child)] = []
                self.objects.append(child)
            else:
                self.failure = f"the model reaches more than {MAX_OBJECTS:,} objects"

    def data_in(self, *starts: Any) -> dict[int, Any]:
        """Return the objects reachable from ``starts``, keyed by id.

        The search stops at code, and at any object but an ``nn.Module`` that is or holds a thread, a file, a
        queue or an iterator.
        """
        found, pending = {}, list(starts)
        while pending:
            value = pending.pop()
            children = self._children.get(id(value))
            if children is None or id(value) in found or is_code(value):
                continue
            if _is_a(value, torch.nn.Module) or not any(map(is_running, (value, *children))):
                found[id(value)] = value
                pending += children
        return found

    def variables(self) -> list[Any]:
        """Return the values of the closure variables, globals and class attributes in the snapshot."""
        named = (each for value in self.objects if is_code(value) for each in self._children[id(value)])
        return list({id(each): each for each in named}.values())

    def has_a_tensor(self, value: Any) -> bool:
        return any(_is_a(each, torch.Tensor) for each in self.data_in(value).values())


class _SavedState:
    """The state reachable from ``roots`` before the audit, which ``restore`` puts back in place."""

    def __init__(self, roots: tuple[object, ...], warn: Callable[[str], object]) -> None:
        self._roots, self._warn = roots, warn
        self._before = _Snapshot(roots)
        self._restores: list[tuple[Any, Callable[[], object]]] = []
        if self._before.failure:
            warn(f"The audit may have changed some of the model's state: {self._before.failure}")
        for value in self._before.objects:
            with self._warn_on_error(value):
                if _is_a(value, torch.Tensor):
                    self._restores.append((value, tensors.save(value)))
                elif type(value) is torch.Generator:
                    self._restores.append((value, functools.partial(value.set_state, value.get_state())))
                elif type(value) is random.Random:
                    self._restores.append((value, functools.partial(value.setstate, value.getstate())))

    def _objects_to_restore(self) -> dict[int, Any]:
        """Choose the objects to restore, keyed by id.

        An object is restored completely or not at all, so that a cache and its length still agree. A global
        or closure variable is never rebound. A container in one is left alone unless it held a tensor, since
        it may be a log, a registry or the result of a one-time setup.
        """
        before, after = self._before, _Snapshot(self._roots)
        kinds = torch.nn.Module | torch.optim.Optimizer | torch.Tensor
        caches = (
            each
            for each in before.variables()
            if before.has_a_tensor(each) or (not is_container(each) and after.has_a_tensor(each))
        )
        return before.data_in(*self._roots, *(each for each in before.objects if _is_a(each, kinds)), *caches)

    def restore(self) -> None:
        for identity, value in self._objects_to_restore().items():
            for holder, saved in self._before.held.get(identity, ()):
                with self._warn_on_error(value):
                    now = holder.read()
                    if holder.write and (len(now) != len(saved) or any(map(operator.is_not, now, saved))):
                        holder.write(saved)
        for value, restore in self._restores:
            with self._warn_on_error(value):
                restore()

    @contextlib.contextmanager
    def _warn_on_error(self, value: object) -> Iterator[None]:
        """Turn a failure to save or restore ``value`` into a warning."""
        try:
            yield
        except Exception as error:
            self._warn(f"The audit could not restore a {type(value).__name__}: {describe(error)}")


def modules_in(model: object) -> list[torch.nn.Module]:
    """Return the modules that a model holds, or that a function reaches through its variables."""
    if isinstance(model, torch.nn.Module):
        return list(model.modules())
    return [each for each in _Snapshot((model,)).objects if _is_a(each, torch.nn.Module)]


@contextlib.contextmanager
def preserved(*roots: object, warn: Callable[[str], object] = lambda _: None) -> Iterator[None]:
    """On exit, restore the tensors and modules reachable from ``roots``, the RNG states and the grad mode."""
    with contextlib.ExitStack() as stack:
        stack.callback(_SavedState(roots, warn).restore)
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
        stack.enter_context(torch.random.fork_rng(devices))
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield
