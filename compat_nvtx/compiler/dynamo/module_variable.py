"""Tag the nodes of an annotated module's call, while Dynamo traces it."""

import sys
import weakref
from collections.abc import Iterable
from types import CodeType
from typing import Any

import torch

from ...internals.patches import Hook, Through, around
from ...util.weak import WeakTable
from ..plan import module_ranges, tags
from ..plan.outcome import cannot_follow
from ..plan.resumed import ModuleRange, call_in_range
from .bytecode import Invoke, Loaded
from .trace import OpenScope, Trace

_VARIABLES = "torch._dynamo.variables.nn_module"
_PURPOSE = "tag the nodes of an annotated module's call"
_CAUSE = "module hooks would be traced, and the nn_module_stack of a node does not tell two calls apart"
_ENTRY = "_compat_nvtx_entry"

_calling: list[torch.nn.Module] = []
"""The modules whose calls are being traced. Dynamo traces on one thread at a time."""
_compiled_bare = WeakTable[type, list[weakref.ref[CodeType]]]()
"""Maps a module class to the frames that were compiled while no module of that class was annotated."""


def _call(variable: Any, tx: Any, args: list[Any], kwargs: dict[str, Any], *_: object, **__: object) -> Hook:
    """Keep a module's range open while Dynamo traces a call of the module."""
    output = tx.output
    module = _module_of(variable, output)
    is_in_its_range = tx.f_code is call_in_range.__code__
    if not is_in_its_range and (context := _resumable_range(module, variable.source, output)):
        function = sys.modules["torch._dynamo.variables"].UserFunctionVariable(call_in_range)
        return Through(lambda: function.call_function(tx, [context, variable, *args], kwargs))
    entry = None if is_in_its_range else _enter(module, variable.source, output)
    _calling.append(module)
    try:
        yield
    finally:
        _calling.pop()
        if entry is not None:
            Trace.of(output).leave(entry)
        _warn_of_dropped_tags(module)
    return None


def _resumable_range(module: torch.nn.Module, source: Any, output: Any) -> Any:
    """Return a variable for the module's range if nested graph breaks can interrupt it, or else None."""
    if not getattr(sys.modules["torch._dynamo.config"], "nested_graph_breaks", False):
        return None
    found = module_ranges.emitter_of(module)
    if found is None and not (source and module_ranges.may_have_a_range(type(module))):
        return None
    from .range_variable import RangeVariable

    lookup = source and Invoke(module_ranges.emitter_of, [Loaded(source)])
    return RangeVariable(Trace.of(output).code.bind(found.label if found else None, lookup), ModuleRange)


def follow_call_impl(tx: Any, variable: Any, entering: bool) -> None:
    """Open or close the module's range while ``tx`` traces ``Module._call_impl``.

    If Dynamo got here through an ordinary module call, ``_call`` has already opened the range.
    """
    module = _module_of(variable, tx.output)
    if entering and not (_calling and _calling[-1] is module):
        setattr(tx, _ENTRY, _enter(module, variable.source, tx.output))
    elif not entering and (entry := vars(tx).pop(_ENTRY, None)):
        Trace.of(tx.output).leave(entry)


def _module_of(variable: Any, output: Any) -> Any:
    return output.get_submodule(variable.module_key) if "module_key" in vars(variable) else variable.value


def _enter(module: torch.nn.Module, source: Any, output: Any) -> OpenScope | None:
    """Open a scope for a module call. If its class has no ranges, note the frame for recompiling instead."""
    found = module_ranges.emitter_of(module)
    # Dynamo shares code between modules of one type, so all get a slot if one is annotated.
    if found is None and not module_ranges.may_have_a_range(type(module)):
        frames = _compiled_bare.setdefault(type(module), [])
        frames[:] = [frame for frame in frames if frame() not in (None, output.root_tx.f_code)]
        frames.append(weakref.ref(output.root_tx.f_code))
        return None
    trace = Trace.of(output)
    return trace.enter(trace.code.bind_module(None if found is None else found.label, source), "module")


def _warn_of_dropped_tags(module: torch.nn.Module) -> None:
    """Warn if Dynamo will drop the tags of an exported or unflattened module.

    Dynamo copies node metadata only if the code's context has an ``orig_graphmodule`` entry.
    """
    if isinstance(module, torch.fx.GraphModule) and tags.has_tags(module):
        contexts = sys.modules["torch._dynamo.code_context"].code_context
        if "orig_graphmodule" not in contexts.get_context(module.forward.__code__):
            cannot_follow("this torch drops the ranges of an exported module that compiled code calls")
    elif type(module).__module__ == "torch.export.unflatten" and tags.has_tags(module):
        cannot_follow(
            "Dynamo drops the ranges of an unflattened module; compile the exported module() instead"
        )


PATCHES = tuple(
    around(f"{_VARIABLES}:{kind}.call_function", purpose=_PURPOSE, cause=_CAUSE, stage="tracing")(_call)
    for kind in ("NNModuleVariable", "UnspecializedNNModuleVariable")
)


def require_seen_calls(graph_module: torch.fx.GraphModule) -> None:
    """Warn if Dynamo's own notes on a finished graph show module calls that our patches have not seen."""
    if not any(patch.calls for patch in PATCHES):
        stacks = (node.meta.get("nn_module_stack", {}) for node in graph_module.graph.nodes)
        kinds = {kind for stack in stacks for _, kind in stack.values() if isinstance(kind, type)}
        if any(map(module_ranges.may_have_a_range, kinds)):
            PATCHES[-1].require_a_call()


def forget_bare_compilations(kinds: Iterable[type]) -> None:
    """Have Dynamo compile again what it compiled before modules of these types were annotated."""
    annotated = tuple(kind for kind in kinds if kind is not torch.nn.Module)
    for kind in _compiled_bare.keys():
        if issubclass(kind, annotated):
            for reference in _compiled_bare[kind]:
                if code := reference():
                    torch._C._dynamo.eval_frame.reset_code(code)
            _compiled_bare.discard(kind)
