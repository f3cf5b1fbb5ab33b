"""Wrap a function in a live range. Stored pickles name ``_Skipped`` and ``_drive``, so they must stay here.

A function's wrapper is generated with the function's own parameters, globals and closure, and has a
code object of its own. A shared ``*args, **kwargs`` wrapper fails in three tools: Dynamo caches per
code object and stops after eight, ``jit.script`` looks names up in the wrapper's globals and
closure, and ``fx.symbolic_trace`` rewrites the wrapper's parameter list.
"""

import functools
import inspect
import types
from collections.abc import Callable, Generator
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.decorated import WRAPPER_FILE, note_decoration
from ..internals.skip_dynamo import never_compiled, skip_code
from ..util.weak import WeakTable

RangeForKey = Callable[[str], Any]

# The key goes by keyword because up to torch 2.11 Dynamo guards on the first positional argument.
_PLAIN = """\
def wrapper({parameters}):
    with _nvtx_range(key=_nvtx_key):
        return _nvtx_function({arguments})
"""
_COROUTINE = """\
async def wrapper({parameters}):
    with _nvtx_range(key=_nvtx_key):
        return await _nvtx_function({arguments})
"""
_GENERATOR = """\
def wrapper({parameters}):
    if _nvtx_tracing():
        with _nvtx_range(key=_nvtx_key):
            return (yield from _nvtx_function({arguments}))
    return (yield from _nvtx_drive(_nvtx_function({arguments}), _nvtx_range(key=_nvtx_key)))
"""
# There is no `yield from` for these. Builtins are avoided, as the user's globals may shadow them.
_ASYNC_GENERATOR = """\
async def wrapper({parameters}):
    _nvtx_inner = _nvtx_function({arguments})
    _nvtx_step = _nvtx_inner.asend(None)
    while True:
        try:
            with _nvtx_range(key=_nvtx_key):
                _nvtx_item = await _nvtx_step
        except _nvtx_errors[0]:
            return
        try:
            _nvtx_step = _nvtx_inner.asend((yield _nvtx_item))
        except _nvtx_errors[1]:
            with _nvtx_range(key=_nvtx_key):
                await _nvtx_inner.aclose()
            raise
        except _nvtx_errors[2] as _nvtx_error:
            _nvtx_step = _nvtx_inner.athrow(_nvtx_error)
"""

_wrapper_codes = WeakTable[types.CodeType, types.CodeType]()


def wrap_function(function: types.FunctionType, key: str, range_for_key: RangeForKey) -> Any:
    """Return a wrapper that has the signature of ``function`` and runs it inside the range ``key``."""
    code = _wrapper_codes.get(function.__code__)
    if code is None:
        code = _wrapper_codes[function.__code__] = _generate(function.__code__)
    note_decoration(code, key)
    ours = {
        "_nvtx_function": function,
        "_nvtx_key": key,
        "_nvtx_range": range_for_key,
        "_nvtx_tracing": is_dynamo_compiling,
        "_nvtx_drive": _drive,
        "_nvtx_errors": (StopAsyncIteration, GeneratorExit, BaseException),
    }
    theirs = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(types.CellType(ours[name]) if name in ours else theirs[name] for name in code.co_freevars)
    wrapper = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    wrapper.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(wrapper, function)
    wrapper.__dict__.pop("_nvtx_ranged", None)
    wrapper.__dict__["_nvtx_skipped"] = _Skipped(code)
    return wrapper


def _generate(code: types.CodeType) -> types.CodeType:
    """Compile the code of a wrapper with the same parameters, free variables and kind as ``code``."""
    parameters, arguments = _parameters_and_arguments(code)
    template = _PLAIN
    if code.co_flags & inspect.CO_COROUTINE:
        template = _COROUTINE
    elif code.co_flags & inspect.CO_GENERATOR:
        template = _GENERATOR
    elif code.co_flags & inspect.CO_ASYNC_GENERATOR:
        template = _ASYNC_GENERATOR
    head, *body = template.format(parameters=parameters, arguments=arguments).splitlines()
    ours = [f"_nvtx_{name}" for name in "function key range tracing drive errors".split()]
    theirs = [name for name in code.co_freevars if name.isidentifier() and name not in ours]
    lines = [head, *([f"    nonlocal {', '.join(theirs)}"] if theirs else []), *body]
    source = f"def scope({', '.join(ours + theirs)}):\n" + "".join(f"    {line}\n" for line in lines)
    scope = _nested_code(compile(source, WRAPPER_FILE, "exec", dont_inherit=True))
    wrapper = _nested_code(scope)
    flags = wrapper.co_flags | code.co_flags & inspect.CO_ITERABLE_COROUTINE
    return wrapper.replace(co_name=code.co_name, co_flags=flags)


def _nested_code(code: types.CodeType) -> types.CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))


def _parameters_and_arguments(code: types.CodeType) -> tuple[str, str]:
    """Return the source text of the parameter list, and of the arguments that forward it."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword_only = [next(names) for _ in range(code.co_kwonlyargcount)]
    star = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    double_star = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    separator = ["*"] if keyword_only and not star else []
    parameters = [*positional, *star, *separator, *keyword_only, *double_star]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    arguments = [*positional, *star, *(f"{name}={name}" for name in keyword_only), *double_star]
    return ", ".join(parameters), ", ".join(arguments)


class _Skipped:
    """Tell Dynamo to skip a wrapper's code, and do so again when cloudpickle loads a copy of it."""

    def __init__(self, code: types.CodeType) -> None:
        self.code = code
        skip_code(code)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Skipped, (self.code,)


@never_compiled
def _drive(generator: Generator[Any, Any, Any], opened: Any) -> Generator[Any, Any, Any]:
    """Delegate to ``generator`` like ``yield from``, with the range open only while the generator runs."""
    resume, value = generator.send, None
    while True:
        try:
            box = [_call_inside(opened, resume, value)]
        except StopIteration as stop:
            return stop.value
        try:
            # The box is emptied so that a large item is not kept alive while we are suspended.
            resume, value = generator.send, (yield box.pop())
        except GeneratorExit:
            _call_inside(opened, generator.close)
            raise
        except BaseException as error:
            resume, value = generator.throw, error


@never_compiled
def _call_inside(opened: Any, function: Callable[..., Any], *args: Any) -> Any:
    with opened:
        return function(*args)
