"""Keep Dynamo from compiling our own functions, without importing Dynamo.

While a compiled call is on the stack, Dynamo intercepts every Python frame that starts. If it compiled a
range function as its own frame, that function would take its trace-time branch and the range would be lost.
Skipped code can still be inlined into a user's frame.
"""

import functools
import importlib
from collections.abc import Callable
from types import CodeType
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import torch

from .fallbacks import private, warn_of_lost_feature

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")

_LOSS = "Dynamo may try to compile our own functions, and drop their ranges"
_set_eval_frame: Any = private(
    torch._C, "_dynamo.eval_frame.set_eval_frame", otherwise=None, loss="ranges will cost more"
)


def skip_code(code: CodeType, *, nor_what_it_calls: bool = False) -> bool:
    """Tell Dynamo to skip ``code``, and return whether its callees are skipped too.

    That requires ``nor_what_it_calls`` and torch 2.7 or newer.
    """
    try:
        eval_frame: Any = torch._C._dynamo.eval_frame
        if hasattr(eval_frame, "set_code_exec_strategy"):
            action = eval_frame._FrameAction
            inner = action.SKIP if nor_what_it_calls else action.DEFAULT
            eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(action.SKIP, inner))
            return nor_what_it_calls
        eval_frame.skip_code(code)
    except Exception as error:
        warn_of_lost_feature("skipping frames", error, _LOSS)
    return False


def never_compiled(function: F) -> F:
    """Keep Dynamo from compiling the function as its own frame. Dynamo can still inline it."""
    skip_code(function.__code__)
    return function


def without_dynamo(function: F) -> F:
    """Keep Dynamo from compiling the function or anything it calls. Never call it from traced code."""
    if skip_code(function.__code__, nor_what_it_calls=True):
        return function

    @functools.wraps(function)
    @never_compiled
    def with_dynamo_off(*args: Any) -> Any:
        return call_without_dynamo(function, *args)

    return cast(F, with_dynamo_off)


@never_compiled
def call_without_dynamo(function: Callable[..., T], *args: Any) -> T:
    """Call ``function`` with Dynamo off, for code that may call anything, such as ``Tensor.__format__``."""
    if _set_eval_frame is None:
        result: T = torch.compiler.disable(_call)(function, args)  # type: ignore[no-untyped-call]
        return result
    callback = _set_eval_frame(None)
    try:
        return function(*args)
    finally:
        _set_eval_frame(callback)


@never_compiled
def is_dynamo_watching() -> bool:
    """Return whether Dynamo would intercept a frame that starts now."""
    if _set_eval_frame is None:
        return True
    callback = _set_eval_frame(None)
    _set_eval_frame(callback)
    return callback is not None


def _call(function: Callable[..., T], args: tuple[Any, ...]) -> T:
    return function(*args)


class _Package:
    """The owner of a public bound method, which makes it pickle as a reference to ``compat_nvtx.NAME``."""

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, ("compat_nvtx",)

    def __deepcopy__(self, memo: object) -> "_Package":
        return self


def entry_point(function: Callable[Concatenate[Any, P], T]) -> Callable[P, T]:
    """Turn a function with a dummy first parameter into a public function, by binding that parameter.

    Up to torch 2.11, Dynamo guards on the first positional argument of each call that it inlines. If
    that were the name, ten blocks that differ only in their range's name would need ten compilations.
    """
    never_compiled(function)
    holder = type("compat_nvtx", (_Package,), {function.__name__: function})()
    bound: Callable[P, T] = getattr(holder, function.__name__)
    return bound
