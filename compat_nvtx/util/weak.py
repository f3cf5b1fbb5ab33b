"""Provide a weak-keyed dictionary that compares keys by identity.

Unlike the standard library's, it never calls the user's ``__hash__`` or ``__eq__``. It also runs no
Python code when a key dies, where an exception from a signal handler would be lost.
"""

import functools
import weakref
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class WeakTable(Generic[K, V]):
    """A mapping that drops an entry when its key is garbage-collected."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[K], V]] = {}

    def __setitem__(self, key: K, value: V) -> None:
        # The callback receives the dead reference, which `pop` treats as its default value.
        forget = functools.partial(self._entries.pop, id(key))
        self._entries[id(key)] = weakref.ref(key, forget), value

    def __getitem__(self, key: K) -> V:
        return self._entries[id(key)][1]

    def __contains__(self, key: object) -> bool:
        return id(key) in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: object) -> V | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def setdefault(self, key: K, value: V) -> V:
        if key not in self:
            self[key] = value
        return self[key]

    def discard(self, key: object) -> None:
        self._entries.pop(id(key), None)

    def clear(self) -> None:
        self._entries.clear()

    def keys(self) -> list[K]:
        found = [reference() for reference, _ in self._entries.copy().values()]
        return [key for key in found if key is not None]
