"""Dynamo's stand-in for a live range: it adds no node and no guard on its name."""

from typing import Any

from torch._dynamo import variables
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.variables.builder import VariableBuilder
from torch._dynamo.variables.ctx_manager import NullContextVariable

from ..labels import PLAIN_TYPES, STYLE_KEYWORDS, Label, make_label
from .arguments import Argument, inspect_argument, inspect_name, is_decorated
from .bytecode import Call, Loaded, emit
from .patching import around
from .support import give_up
from .trace import RANGE_FOR_KEY, Binding, Trace

_LOOK_UP = "compat_nvtx.ranges.live.look_up"


class RangeVariable(NullContextVariable):
    _nonvar_fields = frozenset({"binding", *NullContextVariable._nonvar_fields})

    def __init__(self, binding: Binding, **kwargs: Any) -> None:
        kwargs.pop("target_values", None)
        super().__init__(**kwargs)
        self.binding = binding

    def call_function(self, tx: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return args[0] if args else self

    def reconstruct(self, codegen: Any) -> None:
        emit(codegen, self.binding.expression())

    # After a graph break Dynamo calls "the type" to make the context again. A range returns itself
    # for that, so its name crosses the break as a value and the resumed frame needs no guard on it.
    reconstruct_type = reconstruct


def live_result(tx: Any, action: str, msg: Any, args: Any, kwargs: Any) -> Any:
    """What the traced call returns; ``action`` says which function was called."""
    trace = Trace.of(tx.output)
    keywords = {key.vt.as_python_constant(): value for key, value in kwargs.items.items()}
    if action == "key":
        key = inspect_name(msg)
        return RangeVariable(trace.bind(Label.from_key(key.value), _lookup(RANGE_FOR_KEY, [], [key])))
    if action == "range":
        if not (args.items or keywords) and is_decorated(msg):
            return msg
        return RangeVariable(_bind(trace, msg, args.items, keywords))
    if action == "push":
        trace.push(_bind(trace, msg, args.items, keywords))
    elif action == "pop":
        trace.pop()
    elif (range_id := inspect_argument(msg)) and (range_id.origin is not None or range_id.value):
        trace.end(trace.bind(Label(None), _lookup("builtins.int", [], [range_id])).local or range_id.value)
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
    return trace.bind(label, _lookup(_LOOK_UP, [tuple(known)], [name, *values, *known.values()]))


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
