"""Build proxies for decorated callables that are not plain functions, such as bound methods.

The proxies of ``wrapt`` are unsuitable: on torch 2.13, reading an attribute through one breaks the graph.
"""

import copy
import copyreg
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.stand_ins import ObjectProxyBase
from ..environment import TORCH
from ..internals.decorators import is_dynamos
from ..internals.flags import is_in_a_compilation
from ..internals.skip_dynamo import never_compiled
from ..labels import Label

_SLOTS = ("__weakref__", "_nvtx_key", "_nvtx_label", "_nvtx_range", "_nvtx_ranged", "_nvtx_target")
# The proxy handles construction, calling, binding, copying, deletion and attribute access itself.
_NOT_FORWARDED = frozenset(
    f"__{name}__"
    for name in """class class_getitem init init_subclass new subclasshook call get del copy deepcopy
    reduce reduce_ex getattr getattribute setattr delattr doc module""".split()
)
_CONVERSIONS = tuple(f"__{name}__" for name in "str repr format bytes fspath int index float complex".split())


class RangedCallable(ObjectProxyBase):
    """The base class of the proxies that call their target inside a range.

    ``make_proxy`` creates a subclass with the special methods of the target's type. A proxy stores only the
    ``_SLOTS``, and forwards other attributes to the target.
    """

    __slots__ = ()

    def __new__(cls, /, *args: Any) -> Any:
        """Return a plain bound method with no range. ``weakref.WeakMethod`` rebuilds methods this way."""
        return types.MethodType(*args)

    @never_compiled
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._nvtx_ranged(*args, **kwargs)

    @never_compiled
    def __getattr__(self, name: str) -> Any:
        # Hide Dynamo's private attributes, which would let it bypass the range.
        if name == "__deepcopy__" or is_dynamos(name) or (name == "__dict__" and _is_dynamo_asking()):
            raise AttributeError(name)
        if name == "__wrapped__":
            return getattr(self._nvtx_target, name, self._nvtx_target)
        return getattr(self._nvtx_target, name)

    @never_compiled
    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._nvtx_target, name, value)

    @never_compiled
    def __delattr__(self, name: str) -> None:
        delattr(self._nvtx_target, name)

    @property  # type: ignore[misc]
    @never_compiled
    def __class__(self) -> Any:
        """Return the target's class, for ``isinstance``.

        Dynamo gets the proxy's real class, or it would trace the target without the range.
        """
        return type(self) if _is_dynamo_asking() else self._nvtx_target.__class__

    def __copy__(self) -> Any:
        copied = copy.copy(self._nvtx_target)
        return self if copied is self._nvtx_target else self._nvtx_range(key=self._nvtx_key)(copied)


@never_compiled
def _is_dynamo_asking() -> bool:
    """Return whether Dynamo itself is inspecting a proxy, as opposed to the code that it traces."""
    return not is_dynamo_compiling() and is_in_a_compilation()


def make_proxy(
    target: Any, ranged: Callable[..., Any], label: Label, range_for_key: Callable[..., Any]
) -> Any:
    """Return a proxy for ``target`` that calls ``ranged``, which runs the target inside the range."""
    members = {name: each for base in type(target).__mro__[::-1] for name, each in vars(base).items()}
    special = frozenset(
        (name, each is not None) for name, each in members.items() if _is_forwarded(name, each)
    )
    extras = {
        "__get__": "__get__" in members and not isinstance(target, types.MethodType),
        "__call__": inspect.iscoroutinefunction(members["__call__"]),
        "__dataclass_fields__": "__dataclass_fields__" in members,
    }
    proxy = object.__new__(_proxy_class(special, tuple(name for name, has_it in extras.items() if has_it)))
    for name, value in zip(_SLOTS[1:], (label.to_key(), label, range_for_key, ranged, target), strict=True):
        object.__setattr__(proxy, name, value)
    return proxy


def _is_forwarded(name: str, member: object) -> bool:
    """Return whether the member is a special method to forward, or a None that disables one."""
    is_method = callable(member) or (hasattr(member, "__get__") and not inspect.isdatadescriptor(member))
    return name[:2] == name[-2:] == "__" and name not in _NOT_FORWARDED and (is_method or member is None)


@functools.cache
def _proxy_class(special: frozenset[tuple[str, bool]], extras: tuple[str, ...]) -> type[RangedCallable]:
    """Build a proxy class with the target's special methods, which Python looks up on the class."""
    members: dict[str, Any] = {name: _forwarding(name) if is_on else None for name, is_on in special}
    members |= {name: _from_the_target(name) for name in ("__doc__", "__module__")}
    own = {
        "__get__": _bind,
        "__call__": _await,
        "__dataclass_fields__": _from_the_target("__dataclass_fields__"),
    }
    members |= {name: own[name] for name in extras}
    # With no dict of its own, vars() reaches the target's. But torch 2.4 cannot trace such an object.
    members |= {"__slots__": _SLOTS} if TORCH >= (2, 6) else {}
    made = type(RangedCallable.__name__, (RangedCallable,), members)
    copyreg.pickle(made, copyreg.dispatch_table[RangedCallable])
    return made


def _forwarding(name: str) -> Callable[..., Any]:
    """Return a copy of ``_forward`` that has ``name`` as a constant.

    A closure would not work, because Dynamo 2.8 looks for it through ``__class__``.
    """
    code = _forward.__code__
    code = code.replace(co_consts=tuple(name if each == "NAME" else each for each in code.co_consts))
    return never_compiled(types.FunctionType(code, globals(), name))


def _forward(self: RangedCallable, /, *args: Any, **kwargs: Any) -> Any:
    name, target = "NAME", self._nvtx_target
    if len(args) == 1 and isinstance(args[0], RangedCallable) and type(args[0]._nvtx_target) is type(target):
        args = (args[0]._nvtx_target,)  # C operators check the operand's real type
    result = getattr(target, name)(*args, **kwargs)
    # Return the proxy from `+=` or `with ... as`, so that the range is kept.
    return self if result is target and name not in _CONVERSIONS else result


def _from_the_target(name: str) -> str:
    """Return a descriptor that reads the target's attribute.

    It is also a string, as a class's ``__module__`` must be.
    """

    class Text(str):
        @never_compiled
        def __get__(self, proxy: RangedCallable | None, owner: type | None = None) -> Any:
            return str(self) if proxy is None else getattr(proxy._nvtx_target, name)

    return Text(getattr(RangedCallable, name, ""))


@never_compiled
async def _await(self: RangedCallable, /, *args: Any, **kwargs: Any) -> Any:
    return await self._nvtx_ranged(*args, **kwargs)


@never_compiled
def _bind(self: RangedCallable, instance: object, owner: type | None = None) -> Any:
    bound = self._nvtx_target.__get__(instance, owner)
    if bound is self._nvtx_target:
        return self
    return self._nvtx_range(key=self._nvtx_key)(bound) if callable(bound) else bound
