"""Define the handle that ``annotate_modules`` and ``patch_nvtx`` return."""

from collections.abc import Callable


class Handle:
    """A handle that undoes the call that returned it, on ``remove()`` or at the end of a ``with`` block.

    Args:
        *undo: The functions to call on removal. They run in reverse order.
    """

    def __init__(self, *undo: Callable[[], object]) -> None:
        self._undo = list(undo)

    def remove(self) -> None:
        """Undo the changes. Calling this again does nothing."""
        while self._undo:
            self._undo.pop()()

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
