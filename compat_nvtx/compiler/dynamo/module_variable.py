"""Tag the nodes of an annotated module's call, while Dynamo traces it."""

import weakref
from typing import Any

from torch._dynamo.variables.nn_module import NNModuleVariable, UnspecializedNNModuleVariable

from ...internals import module_calls as modules
from ...internals.patching import around
from ..support import give_up
from .bytecode import Call, Loaded
from .trace import Entry, Trace


def _enter(variable: Any, tx: Any) -> Entry | None:
    specialised = isinstance(variable, NNModuleVariable)
    module = tx.output.get_submodule(variable.module_key) if specialised else variable.value
    found = modules.range_of(module)
    # Dynamo shares code between modules of one type, so all get a slot if one is annotated.
    if not modules.annotated_types[type(module)]:
        frames = modules.compiled_bare.setdefault(type(module), [])
        frames[:] = [frame for frame in frames if frame() not in (None, tx.output.root_tx.f_code)]
        frames.append(weakref.ref(tx.output.root_tx.f_code))
        return None
    lookup = variable.source and Call(f"{modules.__name__}.range_of", [Loaded(variable.source)])
    trace = Trace.of(tx.output)
    return trace.enter(trace.bind(found and found.label, lookup))


def _call(original: Any, variable: Any, tx: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        entry = _enter(variable, tx)
    except Exception as error:
        give_up("tracing", error)
        entry = None
    try:
        return original(variable, tx, *args, **kwargs)
    finally:
        if entry is not None:
            Trace.of(tx.output).leave(entry)


def install() -> None:
    for kind in (NNModuleVariable, UnspecializedNNModuleVariable):
        around(kind, "call_function")(_call)
