"""The registry of the functions and attributes that we replace in torch and in other libraries.

A hook never calls the function that it wraps; the registry does, once, with the caller's own arguments. So
no mistake in a hook, and no change of a signature, can run that function twice or keep it from running.

A hook takes the arguments that it needs. If it is a generator, the function runs at its ``yield``, which
gives the result or raises the error. A hook that returns ``Instead(value)`` makes that the result, and
if it has not yielded by then, the function is not called. One that returns ``Through(call)`` before it yields
has the registry make that call in the function's place, so that its errors are the caller's.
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
    value: Any


class Through(NamedTuple):
    call: Callable[[], Any]


Hook = Generator[None, Any, Instead | Through | None]

_installed: list["Patch"] = []


def installed() -> list["Patch"]:
    """The patches that are in place or wait for their module's import, oldest first."""
    return _installed.copy()


class Patch:
    """Puts ``replace(original)`` in the place of ``target``, which is written ``"module:Class.name"``.

    ``cause`` says what upstream lacks or does, so that nothing less than a patch will serve. The patch is
    installed from torch ``since`` and before torch ``until``; without that, the newest release needs it too.
    ``stage`` and ``loss`` go into the warning if it fails. ``alias`` is another name under which torch's
    modules keep the original.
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
        """Apply it now, or when the target's module is imported. A second call does nothing."""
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
        """Warn unless torch has called the target by now."""
        if self.is_needed and not self.calls:
            self.fail(f"it no longer calls {self.target.partition(':')[2]}")

    def _apply(self) -> None:
        if self in _installed and not self.is_applied:
            try:
                self._undo = self._swap()
            except Exception as error:
                self.fail(error)

    def _swap(self) -> Callable[[], None]:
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
            # If someone else's patch has come on top, ours stays under it, where a hook does nothing.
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
    """Make a patch of a hook, with the keywords of ``Patch``. Nothing changes until it is installed."""

    def make(hook: Callable[..., Any]) -> Patch:
        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            return _guarded(patch, never_compiled(hook), original)

        patch: Patch = Patch(target, wrap, **description)
        return patch

    return make


def _guarded(patch: Patch, hook: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    yields = inspect.isgeneratorfunction(hook)

    @functools.wraps(original)
    @never_compiled
    def patched(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():  # it must trace what it would without us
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
    """Let the hook clean up. It can neither swallow the error nor change it."""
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
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.callback(patch.undo)
            patch.install()
        yield
