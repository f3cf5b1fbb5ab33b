"""Install, track and undo our monkey patches of torch and other libraries.

A hook never calls the function that it wraps; the registry does, once, with the caller's own arguments. So
neither a bug in a hook nor a changed signature can run that function twice or keep it from running.

A hook declares the arguments that it needs. If it is a generator, the function runs at its ``yield``, which
returns the result or raises the error. A hook that returns ``Instead(value)`` replaces the result, and if it
has not yielded yet, the function is not called. A hook that returns ``Through(call)`` before yielding makes
the registry run ``call`` instead of the function, so that its errors reach the caller.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from torch.compiler import is_dynamo_compiling

from ..environment import TORCH, Release
from ..util.imports import after_import
from .fallbacks import INNER_RANGES, warn_of_lost_feature
from .skip_dynamo import never_compiled


class Instead(NamedTuple):
    """A hook's return value that replaces the result of the patched function."""

    value: Any


class Through(NamedTuple):
    """A hook's return value that names a call to make instead of the patched function."""

    call: Callable[[], Any]


Hook = Generator[None, Any, Instead | Through | None]

_installed: list["Patch"] = []


def installed() -> list["Patch"]:
    """Return the patches that are applied or waiting for their module's import, oldest first."""
    return _installed.copy()


class Patch:
    """One reversible replacement of an attribute in another library.

    The package declares its monkey patches as instances of this class, often through ``around``. A patch that
    fails to apply causes a warning instead of an error.

    Args:
        target: The attribute to replace, written as ``"module:Class.name"``.
        replace: A function that takes the original and returns its replacement.
        purpose: What the patch achieves.
        cause: What the library lacks or does that makes a patch necessary.
        stage: The feature to name in the warning if the patch fails.
        loss: What the user loses if the patch fails, as worded in that warning.
        since: The first torch release that needs the patch.
        until: The first torch release that no longer needs it, or None if the newest still does.
        alias: Another name under which torch's modules keep the original.
    """

    def __init__(
        self,
        target: str,
        replace: Callable[[Any], Any],
        *,
        purpose: str,
        cause: str,
        stage: str,
        loss: str = INNER_RANGES,
        since: Release = (0, 0),
        until: Release | None = None,
        alias: str | None = None,
    ) -> None:
        self.target, self.purpose, self.stage, self.loss = target, purpose, stage, loss
        self.cause = cause
        self.is_needed = since <= TORCH and (until is None or TORCH < until)
        self.calls = self.failures = 0
        self._replace, self._alias = replace, alias
        self._undo: Callable[[], None] | None = None

    @property
    def is_applied(self) -> bool:
        return self._undo is not None

    def install(self) -> None:
        """Apply the patch now, or when the target's module is imported. A second call does nothing."""
        if self.is_needed and self not in _installed:
            _installed.append(self)
            after_import(self.target.partition(":")[0], self._apply)

    def undo(self) -> None:
        if self in _installed:
            _installed.remove(self)
        undo, self._undo = self._undo, None
        if undo:
            undo()

    def fail(self, cause: BaseException | str) -> None:
        warn_of_lost_feature(self.stage, cause, self.loss)
        self.failures += 1

    def require_a_call(self) -> None:
        """Warn if torch has not called the patched function by now."""
        if self.is_needed and not self.calls:
            self.fail(f"it no longer calls {self.target.partition(':')[2]}")

    def _apply(self) -> None:
        if self in _installed and not self.is_applied:
            try:
                self._undo = self._swap()
            except Exception as error:
                self.fail(error)

    def _swap(self) -> Callable[[], None]:
        """Replace the target, and return the function that restores it."""
        module, _, path = self.target.partition(":")
        *owners, name = path.split(".")
        owner = functools.reduce(getattr, owners, sys.modules[module])
        original, own = getattr(owner, name), vars(owner).get(name)
        replacement = self._replace(original)
        placed = staticmethod(replacement) if isinstance(own, staticmethod) else replacement
        package, alias = module.partition(".")[0], self._alias or (None if owners else name)
        setattr(owner, name, placed)
        _swap_aliases(package, alias, original, replacement)

        def undo() -> None:
            # If another patch was applied on top of ours, leave both in place. Our hook is inactive once
            # undone.
            if vars(owner).get(name) is placed:
                delattr(owner, name) if own is None else setattr(owner, name, own)
            _swap_aliases(package, alias, replacement, original)

        return undo


def _swap_aliases(package: str, name: str | None, old: object, new: object) -> None:
    """Replace the copies of a name that ``from ... import`` has made in torch or Torch-TensorRT."""
    if name is None or not package.startswith("torch"):
        return
    for module_name, module in list(sys.modules.items()):
        is_ours_to_change = f"{module_name}.".startswith(f"{package}.") and not module_name.startswith(
            "torch._C"
        )
        if is_ours_to_change and getattr(module, "__dict__", {}).get(name) is old:
            setattr(module, name, new)


def around(target: str, **description: Any) -> Callable[[Callable[..., Any]], Patch]:
    """Return a decorator that turns a hook into a ``Patch``, which is not installed yet.

    ``description`` holds the keyword arguments of ``Patch``.
    """

    def make(hook: Callable[..., Any]) -> Patch:
        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            return _guarded(patch, never_compiled(hook), original)

        patch: Patch = Patch(target, wrap, **description)
        return patch

    return make


def _guarded(patch: Patch, hook: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap ``original`` with ``hook``, turning the hook's own errors into warnings."""
    yields = inspect.isgeneratorfunction(hook)

    @functools.wraps(original)
    @never_compiled
    def patched(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():  # Dynamo must trace the unpatched function
            return original(*args, **kwargs)
        running = answer = None
        if patch._undo is not None:
            patch.calls += 1
            try:
                if yields:
                    next(started := hook(*args, **kwargs))
                    running = started
                else:
                    answer = hook(*args, **kwargs)
            except StopIteration as ended:
                answer = ended.value
            except Exception as error:
                patch.fail(error)
        if type(answer) is Instead:
            return answer.value
        if type(answer) is Through:
            return answer.call()
        if running is None:
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            _pass_error(patch, running, error)
            raise
        try:
            running.send(result)
        except StopIteration as ended:
            answer = ended.value
        except Exception as error:
            patch.fail(error)
        return answer.value if type(answer) is Instead else result

    return patched


@never_compiled
def _pass_error(patch: Patch, running: Hook, error: BaseException) -> None:
    """Throw ``error`` into the hook so that it can clean up. The hook cannot swallow or change it."""
    traceback = error.__traceback__
    try:
        running.throw(error)
    except BaseException as raised:
        if error not in (raised, raised.__cause__) and not isinstance(raised, StopIteration):
            if not isinstance(raised, Exception):
                raise
            patch.fail(raised)
    error.__traceback__ = traceback


@contextlib.contextmanager
def temporarily(*patches: Patch) -> Iterator[None]:
    """Install the patches for the duration of a ``with`` block."""
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.callback(patch.undo)
            patch.install()
        yield
