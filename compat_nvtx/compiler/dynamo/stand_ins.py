"""Make Dynamo treat the proxy objects of decorated callables like the undecorated callables."""

import sys
import types
from typing import Any

from ...environment import TORCH
from ...internals.patches import Hook, Instead, Through, around
from .decorated import LOSS, STAGE


class _BindsAsAFunction(type):
    """A metaclass that reports the builtin ``__get__`` of functions on torch 2.8 to 2.11.

    Those releases mistake an instance attribute for a class attribute if its ``__get__`` is written in
    Python.
    """

    def __getattribute__(cls, name: str) -> Any:
        is_asked = name == "__get__" and (2, 8) <= TORCH < (2, 12)
        return types.FunctionType.__get__ if is_asked else super().__getattribute__(name)


class FunctionProxyBase(metaclass=_BindsAsAFunction):
    """The base class of proxies that behave like the wrapper function ``_nvtx_ranged``."""

    __slots__ = ()

    _nvtx_ranged: Any
    exists = False

    def __init__(self) -> None:
        FunctionProxyBase.exists = True


class ObjectProxyBase:
    """The base class of proxies that behave like ``_nvtx_target`` but are called through ``_nvtx_ranged``."""

    __slots__ = ()


def variable_for(builder: Any, value: Any) -> Any:
    """Return the Dynamo variable for a function proxy, or None for any other value.

    For other values, function proxies in the value's class are replaced with their wrapper functions.
    """
    if not FunctionProxyBase.exists:
        return None
    if issubclass(type(value), FunctionProxyBase):
        if sys.modules["torch._dynamo.trace_rules"].is_callable_allowed(value):  # by allow_in_graph
            return None
        # The builder goes on to give the variable its own source.
        builder.__init__(builder.tx, _source_of_function(builder.source))
        return builder._wrap(value._nvtx_ranged)
    # Dynamo reads class members without a builder, so replace their proxies with the wrapper functions.
    # Classes pickle by name and do not need the proxies. This permanently changes the user's class.
    for owner in (value if issubclass(type(value), type) else type(value)).__mro__:
        for name, member in list(vars(owner).items()):
            if (plain := _without_stand_in(member)) is not member:
                setattr(owner, name, plain)
    return None


def _source_of_function(source: Any) -> Any:
    return source and sys.modules["torch._dynamo.source"].AttrSource(source, "_nvtx_ranged")


@around(
    "torch._dynamo.variables.functions:UserFunctionVariable.__init__",
    purpose="trace the function that a stand-in passes for, where Dynamo uses no builder",
    cause="Dynamo tells a function by isinstance() in some places, and by its type in others",
    stage=STAGE,
    loss=LOSS,
)
def trace_the_function(variable: Any, *_: object, **__: object) -> Hook:
    yield
    if issubclass(type(variable.fn), FunctionProxyBase):
        variable.fn, variable.source = variable.fn._nvtx_ranged, _source_of_function(variable.source)
    return None


def _without_stand_in(member: Any) -> Any:
    kind = type(member)
    if kind in (staticmethod, classmethod) and issubclass(type(member.__func__), FunctionProxyBase):
        return kind(member.__func__._nvtx_ranged)
    if kind is property and issubclass(type(member.fget), FunctionProxyBase):
        return member.getter(member.fget._nvtx_ranged)
    return member._nvtx_ranged if issubclass(kind, FunctionProxyBase) else member


@around(
    "torch._dynamo.variables.builtin:BuiltinVariable.call_isinstance",
    purpose="have isinstance() in compiled code take a decorated object for the bare one",
    cause="Dynamo goes by an object's type, where Python also asks for its __class__",
    stage=STAGE,
    loss="isinstance() in compiled code will not take a decorated object for the bare one",
)
def isinstance_of_target(
    builtin: Any, tx: Any, variable: Any, kind: Any, *_: object, **__: object
) -> Instead | None:
    """Evaluate a traced ``isinstance`` on the decorated object instead of its proxy."""
    value: Any = vars(variable.realize()).get("value")
    if not (issubclass(type(value), ObjectProxyBase) and variable.source):
        return None
    source = sys.modules["torch._dynamo.source"].AttrSource(variable.source, "_nvtx_target")
    target = sys.modules["torch._dynamo.variables.builder"].VariableBuilder(tx, source)(value._nvtx_target)
    return Instead(builtin.call_isinstance(tx, target, kind))


@around(
    "torch._dynamo.variables.nn_module:guard_to_detect_forward_monkeypatching",
    purpose="let equal modules share their code if each has a decorated method as its forward",
    cause="Dynamo guards on the identity of a module's own forward, unless that is a function or a method",
    stage=STAGE,
    loss="equal modules whose forward was decorated will be compiled once each",
)
def share_decorated_forwards(source: Any, module: Any, *_: object, **__: object) -> Instead | None:
    """Guard on the type of a decorated ``forward`` instead of its identity.

    This is safe because Dynamo then traces the call, and guards on everything that it depends on.
    """
    forward = vars(module).get("forward")
    if not (source and (_is_a_decorated_method(forward) or issubclass(type(forward), FunctionProxyBase))):
        return None
    guards = sys.modules["torch._dynamo.guards"]
    forward_source = sys.modules["torch._dynamo.source"].AttrSource(source, "forward")
    guards.install_guard(forward_source.make_guard(guards.GuardBuilder.TYPE_MATCH))
    return Instead(None)


@around(
    "torch._dynamo.variables.user_defined:UserDefinedObjectVariable.call_function",
    purpose="let equal modules share their code if each has a decorated method",
    cause="Dynamo guards on the identity of any object that is called",
    until=(2, 9),
    stage=STAGE,
    loss="equal modules with decorated methods will be compiled once each",
)
def call_decorated_method(
    variable: Any, tx: Any, args: Any, kwargs: Any, *_: object, **__: object
) -> Through | None:
    if not _is_a_decorated_method(variable.value):
        return None
    return Through(lambda: variable.call_method(tx, "__call__", args, kwargs))


def _is_a_decorated_method(value: Any) -> bool:
    return issubclass(type(value), ObjectProxyBase) and type(value._nvtx_target) is types.MethodType


PATCHES = (trace_the_function, isinstance_of_target, share_decorated_forwards, call_decorated_method)
