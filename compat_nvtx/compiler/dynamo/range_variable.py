"""Dynamo's stand-in for a live range: it adds no node and no guard on its name."""

import functools
import inspect
from typing import Any

from torch._dynamo import variables
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.variables.builder import VariableBuilder

from ...internals.frames import skip_code
from ...internals.patching import around
from ...labels import PLAIN_TYPES, STYLE_KEYWORDS, Label, make_label
from ..support import give_up
from .arguments import Argument, inspect_argument, inspect_name, is_decorated
from .bytecode import Call, Loaded, emit
from .decoratable import has_one_label
from .null_variable import NullRangeVariable
from .trace import RANGE_FOR_KEY, Binding, Entry, Trace

_LOOK_UP = "compat_nvtx.ranges.live.look_up"
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _decorate(context: Any, function: Any) -> Any:
    """Traced in place of decorating a function that is defined in compiled code."""

    @functools.wraps(function)
    def ranged(*args: Any, **kwargs: Any) -> Any:
        with context:
            return function(*args, **kwargs)

    return ranged


skip_code(_decorate(None, print).__code__)


class RangeVariable(NullRangeVariable):
    _nonvar_fields = frozenset({"binding", "entries", *NullRangeVariable._nonvar_fields})

    def __init__(self, binding: Binding, **kwargs: Any) -> None:
        kwargs.pop("target_values", None)
        kwargs.pop("entries", None)
        super().__init__(**kwargs)
        self.binding = binding
        self.entries: list[Entry] = []

    def enter(self, tx: Any) -> Any:
        self.entries.append(Trace.of(tx.output).enter(self.binding, tx))
        return super().enter(tx)

    def exit(self, tx: Any, *args: Any) -> Any:
        if self.entries:
            Trace.of(tx.output).leave(self.entries.pop())
        return super().exit(tx, *args)

    def call_function(self, tx: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not args:
            return self
        if (
            not isinstance(args[0], variables.NestedUserFunctionVariable)
            or args[0].get_code().co_flags & _SUSPENDS
        ):
            return args[0]
        named = self
        if self.binding == Binding(Label(None)):
            named = RangeVariable(Binding(Label(args[0].fn_name.as_python_constant())))
        return variables.UserFunctionVariable(_decorate).call_function(tx, [named, args[0]], {})

    def reconstruct(self, codegen: Any) -> None:
        emit(codegen, self.binding.expression())

    # After a graph break Dynamo calls "the type" to make the context again. A range returns itself
    # for that, so its name crosses the break as a value and the resumed frame needs no guard on it.
    def reconstruct_type(self, codegen: Any) -> None:
        emit(codegen, Trace.of(codegen.tx.output).after_break(self.binding))


def live_result(tx: Any, action: str, msg: Any, args: Any, kwargs: Any) -> Any:
    """What the traced call returns; ``action`` says which function was called."""
    trace = Trace.of(tx.output)
    keywords = {key.vt.as_python_constant(): value for key, value in kwargs.items.items()}
    if action == "key":
        key = inspect_name(msg)
        label = Label.from_key(key.value)
        wrapper = tx.parent.parent.f_code  # past the hand-off and `range_for_key`
        lookup = _lookup(RANGE_FOR_KEY, [], [key])
        return RangeVariable(trace.bind(label, lookup, label if has_one_label(wrapper) else None))
    if action == "range":
        if not (args.items or keywords) and is_decorated(msg):
            return RangeVariable(Binding(Label(None))).call_function(tx, [msg], {})
        return RangeVariable(_bind(trace, msg, args.items, keywords))
    if action == "push":
        trace.push(_bind(trace, msg, args.items, keywords))
    elif action == "pop":
        trace.pop()
    elif action == "defer":
        trace.defer(Call(msg.as_python_constant()))
    elif (range_id := inspect_argument(msg)) and (range_id.origin is not None or range_id.value):
        trace.end(_load(range_id))
    return variables.ConstantVariable.create(None)


def _bind(trace: Trace, msg: Any, args: list[Any], keywords: dict[str, Any]) -> Binding:
    name = inspect_name(msg)
    if name.value is None and "message" in keywords:
        name = inspect_name(keywords.pop("message"))
    positional = [inspect_argument(value) for value in args]
    named = {keyword: inspect_argument(value) for keyword, value in keywords.items()}
    if None in positional or any(value is None and key not in STYLE_KEYWORDS for key, value in named.items()):
        # One unknown field and the template is shown, never a partly wrong name.
        positional, named = [], {key: value for key, value in named.items() if key in STYLE_KEYWORDS}
    known = {keyword: value for keyword, value in named.items() if value is not None}
    values = [value for value in positional if value is not None]
    label = make_label(name.value, [value.value for value in values], {k: v.value for k, v in known.items()})
    lookup = _lookup(_LOOK_UP, [tuple(known)], [name, *values, *known.values()])
    return trace.bind(label, lookup, make_label(name.value, (), {}) if name.origin is None else None)


def _lookup(function: str, constants: list[object], arguments: list[Argument]) -> Call | None:
    if all(argument.origin is None for argument in arguments):
        return None
    return Call(function, constants + [_load(argument) for argument in arguments])


def _load(argument: Argument) -> object:
    if argument.origin is not None:
        return Loaded(argument.origin)
    value = argument.value
    items = value if type(value) is tuple else [value]
    # Bytecode holds only plain constants, so an enum or a dtype goes in as its text.
    return value if PLAIN_TYPES.issuperset(map(type, items)) else format(value)


def recognise_kept_ranges(range_type: Any) -> None:
    """A range kept on ``self`` or in a global is made before tracing, so no hand-off sees it."""

    @around(VariableBuilder, "_wrap")
    def wrap(original: Any, builder: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if type(value) is range_type:
            try:
                builder.install_guards(GuardBuilder.TYPE_MATCH)
                lookup = Call(_LOOK_UP, [(), Loaded(builder.source)])
                return RangeVariable(
                    Trace.of(builder.tx.output).bind(value.label, lookup), source=builder.source
                )
            except Exception as error:
                give_up("tracing", error)
        return original(builder, value, *args, **kwargs)
