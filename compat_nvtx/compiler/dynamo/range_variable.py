"""Define the Dynamo variable for a live range, which adds no node and no guard on its name."""

import functools
from typing import Any

import torch
from torch._dynamo import variables

from ...environment import TORCH
from ...internals.fallbacks import warning_on_failure
from ...internals.skip_dynamo import skip_code
from ...labels import Label
from ...listeners.open_ranges.blocks import SUSPENDS
from ..plan.outcome import cannot_follow
from .arguments import peek
from .bytecode import Invoke, emit
from .frame_code import Binding
from .null_variable import NullRangeVariable
from .trace import OpenScope, Trace


def _decorate_nested(context: Any, function: Any) -> Any:
    """Wrap a function defined in compiled code in ``context``. Dynamo traces this as the decorator."""

    @functools.wraps(function)
    def ranged(*args: Any, **kwargs: Any) -> Any:
        with context:
            return function(*args, **kwargs)

    return ranged


def _decorate(context: Any, function: Any) -> Any:
    """Wrap any other callable in ``context``, without copying attributes, which Dynamo may not support."""

    def ranged(*args: Any, **kwargs: Any) -> Any:
        with context:
            return function(*args, **kwargs)

    return ranged


skip_code(_decorate_nested(None, print).__code__)
skip_code(_decorate(None, print).__code__)


class RangeVariable(NullRangeVariable):
    """Represents a live range while Dynamo traces.

    Entering it opens a scope in the frame's ``Trace``, which tags the nodes created until it exits. Calling
    it decorates a function. At a graph break, it is rebuilt as a real range object that resumes the same
    call.
    """

    _nonvar_fields = frozenset({"binding", "entries", *NullRangeVariable._nonvar_fields})

    def __init__(self, binding: Binding, kind: type, **kwargs: Any) -> None:
        kwargs.pop("again", None)
        kwargs.pop("entries", None)
        super().__init__(kind, None, **kwargs)
        self.binding = binding
        self.entries: list[OpenScope] = []

    def enter(self, tx: Any) -> Any:
        with warning_on_failure("tracing"):
            self.entries.append(Trace.of(tx.output).enter(self.binding, "with", tx))
        return super().enter(tx)

    def exit(self, tx: Any, *args: Any) -> Any:
        with warning_on_failure("tracing"):
            if self.entries:
                Trace.of(tx.output).leave(self.entries.pop())
        return super().exit(tx, *args)

    def enter_by_hand(self, tx: Any) -> None:
        with warning_on_failure("tracing"):
            Trace.of(tx.output).enter(self.binding, "by hand")
        super().enter_by_hand(tx)

    def exit_by_hand(self, tx: Any) -> None:
        with warning_on_failure("tracing"):
            Trace.of(tx.output).close("by hand", self.binding)

    def call_function(self, tx: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        target = super().call_function(tx, args, kwargs)
        decoration = None
        with warning_on_failure("tracing"):
            decoration = None if target is self else self._decoration(target)
        return target if decoration is None else decoration[0].call_function(tx, [decoration[1], target], {})

    def _decoration(self, target: Any) -> tuple[Any, "RangeVariable"] | None:
        """Return the decorator for ``target`` and the range to use, or None if it is unsupported.

        A range without a name is named after ``target``.
        """
        nested = type(target) is variables.NestedUserFunctionVariable
        value = None if nested else peek(target)
        code = target.get_code() if nested else getattr(value, "__code__", None)
        if isinstance(value, type | torch.nn.Module | torch.Tensor) or (code and code.co_flags & SUSPENDS):
            cannot_follow("compiled code decorates a module, a class or a generator")
            return None
        named, label = self, self.binding.label
        if label is not None and label.name is None and self.binding.local is None:
            name = target.fn_name.as_python_constant() if nested else getattr(value, "__qualname__", None)
            named = RangeVariable(Binding(Label(name, *label[1:])), self.kind)
        can_be_wrapped = nested and not (TORCH < (2, 6) and target.closure)  # by `functools.wraps`
        return variables.UserFunctionVariable(_decorate_nested if can_be_wrapped else _decorate), named

    def reconstruct(self, codegen: Any) -> None:
        emit(codegen, Invoke(self.kind, [self.binding.emitter()]))

    # After a graph break Dynamo calls "the type" to make the context again. A range returns itself
    # for that, so its name crosses the break as a value and the resumed frame needs no guard on it.
    def reconstruct_type(self, codegen: Any) -> None:
        resumed = Trace.of(codegen.tx.output).code.resumed(self.binding)
        emit(codegen, Invoke(self.kind, [self.binding.emitter(), resumed]))


def with_a_range(context: Any, ours: RangeVariable) -> Any:
    """Modify the context manager variable ``context`` so that it also opens ``ours``, and return it."""

    class WithARange(type(context)):  # type: ignore[misc]
        def enter(self, tx: Any) -> Any:
            entered = super().enter(tx)
            ours.enter(tx)
            return entered

        def exit(self, tx: Any, *args: Any) -> Any:
            ours.exit(tx, *args)
            return super().exit(tx, *args)

    context.__class__ = WithARange
    return context
