"""What ``annotate_modules`` and ``patch_nvtx`` return."""

from collections.abc import Callable


class Handle:
    """Undoes the call that returned it, by ``remove()`` or at the end of a ``with``."""

    def __init__(self, *undo: Callable[[], object]) -> None:
        self._undo = list(undo)

    def remove(self) -> None:
        while self._undo:
            self._undo.pop()()

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
