"""Implement the library's functions at trace time, while ranges are on."""

from typing import Any

from torch._dynamo import variables

from ...listeners.open_ranges import paired
from ..plan.outcome import cannot_follow
from . import kept, names, tracing
from .arguments import inspect_argument, is_decorated, peek, reading_of
from .decorated import has_one_label
from .null_variable import OnExitStack, null_result
from .range_variable import RangeVariable
from .trace import Trace


def inert_result(tx: Any, local: dict[str, Any]) -> Any:
    """Return the fallback for when tagging fails: a no-op range that also works as a decorator."""
    return null_result(tx, local["msg"], local["null_kind"], local["again"])


def live_result(tx: Any, action: str, msg: Any, args: Any, kwargs: Any, kind: Any) -> Any:
    """Trace one call of the function that ``action`` names, and return the variable for its result."""
    for patch in (kept.recognise, tracing.tag_node, tracing.finish_graph):
        if not patch.is_applied:
            raise RuntimeError(f"{patch.target} is not patched")
    kept.recognise.require_a_call()
    if kept.recognise.failures:  # Dynamo could not enter our range again after a graph break
        raise RuntimeError("range objects are not recognised")
    trace = Trace.of(tx.output)
    keywords = {key.vt.as_python_constant(): value for key, value in kwargs.items.items()}
    if action == "key":
        # Skip the frames of the hand-off and of `range_for_key`.
        wrapper = tx.parent.parent.f_code
        return RangeVariable(names.bind_key(tx, msg, has_one_label(wrapper)), peek(kind))
    if action == "range":
        if not is_decorated(tx, msg):
            return RangeVariable(names.bind(tx, msg, args.items, keywords), peek(kind))
        if isinstance(msg, RangeVariable):
            return msg
        binding = names.bind(tx, variables.ConstantVariable.create(None), args.items, keywords)
        return RangeVariable(binding, peek(kind)).call_function(tx, [msg], {})
    if action == "push":
        trace.enter(names.bind(tx, msg, args.items, keywords), "push")
    elif action == "pop":
        trace.close("push")
    elif action in ("enter", "exit"):
        if not isinstance(msg, RangeVariable | OnExitStack):
            raise RuntimeError("a range object was not recognised")
        (msg.enter_by_hand if action == "enter" else msg.exit_by_hand)(tx)
    elif action == "end":
        if (range_id := inspect_argument(tx, msg)) and (range_id.reading or range_id.value):
            trace.code.defer(paired.end, [range_id.reading or range_id.value])
    else:
        trace.code.defer(peek(msg), [_argument_to_defer(tx, each) for each in args.items])
    return variables.ConstantVariable.create(None)


def _argument_to_defer(tx: Any, variable: Any) -> object:
    if argument := inspect_argument(tx, variable):
        return argument.reading or argument.value
    if reading := reading_of(tx, variable, any_value=True):
        return reading.reading
    cannot_follow("an argument of a timing function is made in compiled code")
    return None
