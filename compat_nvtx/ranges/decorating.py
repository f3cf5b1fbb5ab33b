"""Wrap any kind of decorated object, such as a function, a property or a module, in a real range."""

import copy
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

from ..compiler.activate import annotate_module
from ..internals.decorators import take_over_attributes
from ..internals.skip_dynamo import never_compiled
from ..labels import Label
from ..listeners.nvtx.emitters import emitter_for_label
from ..util.diagnostics import warn_once
from .callables import RangedFunction, is_importable
from .null_class import warn_of_a_call_with_a_tensor
from .proxies import RangedCallable, make_proxy
from .wrappers import RangeForKey, wrap_function

# A wrapper would not be a class, or something that TorchScript can call.
_UNWRAPPABLE = (type, getattr(torch, "ScriptFunction", type))


def decorate(target: Any, label: Label, range_for_key: RangeForKey) -> Any:
    """Return ``target`` wrapped in the range.

    A module is annotated in place. An object that cannot be wrapped is returned unchanged, with a warning.
    """
    ranged = _wrap(target, label, range_for_key)
    lives_on = type(target) in (RangedFunction, types.MethodDescriptorType) or is_importable(target)
    # A method is put back in a class, and is pickled through that.
    if type(ranged) is types.FunctionType and (lives_on or _has_state(target)) and not _is_method(ranged):
        return RangedFunction(ranged, label)
    return ranged


def _has_state(function: Any) -> bool:
    """Return whether the function has a public data attribute, such as a call counter."""
    return any(
        not (name.startswith("_") or callable(each))
        for name, each in getattr(function, "__dict__", {}).items()
    )


def _is_method(function: Any) -> bool:
    """Guess from the name of its first parameter whether the function is a method."""
    return inspect.unwrap(function, stop=_has_parameters).__code__.co_varnames[:1] in (
        ("self",),
        ("cls",),
        ("ctx",),
    )


def _has_parameters(function: Any) -> bool:
    return bool(function.__code__.co_argcount) or not inspect.isfunction(function.__wrapped__)


def _wrap(target: Any, label: Label, range_for_key: RangeForKey) -> Any:
    def wrap(inner: Any) -> Any:
        return _wrap(inner, label, range_for_key)

    if isinstance(target, RangedCallable):  # checked first, since a proxy reports its target's class
        label = _named(label, target)
        return make_proxy(target, wrap(target._nvtx_ranged), label, range_for_key)
    if isinstance(target, staticmethod | classmethod):
        return type(target)(wrap(target.__func__))
    if isinstance(target, property):
        return target if target.fget is None else target.getter(wrap(target.fget))
    if isinstance(target, functools.partialmethod):
        return functools.partialmethod(wrap(target.func), *target.args, **target.keywords)
    if isinstance(target, functools.cached_property):
        target = copy.copy(target)
        target.func = wrap(target.func)
        return target
    if isinstance(target, torch.nn.Module):  # it must stay a module, for its parent to register it
        annotate_module(target, emitter_for_label(_named(label, type(target))))
        return target
    if not callable(target) or isinstance(target, _UNWRAPPABLE):
        _warn_of_no_range(target)
        return target
    label = _named(label, target)
    if isinstance(target, types.MethodType):
        return make_proxy(target, _bound(wrap(target.__func__), target.__self__), label, range_for_key)
    if isinstance(target, types.FunctionType):
        function = target._nvtx_ranged if type(target) is RangedFunction else target  # type: ignore[comparison-overlap]
        ranged = wrap_function(function, label.to_key(), range_for_key)
        take_over_attributes(ranged, target, wrap)
        ranged.__wrapped__ = target
        return ranged
    ranged = wrap_function(_forwarder(target), label.to_key(), range_for_key)
    if isinstance(target, functools.partial) or not inspect.ismethoddescriptor(
        getattr(type(target), "__get__", None)
    ):
        return make_proxy(target, ranged, label, range_for_key)
    # The target is a C callable that binds like a method, such as an `lru_cache`. A plain function binds the
    # same way, and Dynamo can trace that.
    functools.update_wrapper(ranged, target)
    vars(ranged).update((name, getattr(target, name)) for name in dir(target) if not name.startswith("_"))
    return ranged


def _named(label: Label, target: Any) -> Label:
    """Return the label, named after ``target`` if it has no name yet."""
    if label.name is not None:
        return label
    return label._replace(name=str(getattr(target, "__qualname__", target.__class__.__qualname__)))


def _warn_of_no_range(target: object) -> None:
    if isinstance(target, torch.Tensor):
        warn_of_a_call_with_a_tensor()
    else:
        kind = "class" if isinstance(target, type) else type(target).__name__
        warn_once(
            f"decorated {kind}", f"a decorated {kind} gets no range; decorate a function or a method instead"
        )


def _bound(function: Callable[..., Any], owner: object) -> Any:
    """Bind ``function`` to ``owner`` with a closure.

    Dynamo guards on the identity of a bound method, so using one would recompile for each owner.
    """

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await function(owner, *args, **kwargs)

    @never_compiled
    def calling(*args: Any, **kwargs: Any) -> Any:
        return function(owner, *args, **kwargs)

    return awaiting if inspect.iscoroutinefunction(function) else calling


def _forwarder(target: Callable[..., Any]) -> Any:
    """Return a plain function, async if necessary, that calls ``target``."""

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await target(*args, **kwargs)

    @never_compiled
    def calling(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(type(target).__call__)
    return awaiting if is_async else calling
