"""Make Dynamo recognize range objects kept on ``self``, in a global or across a graph break.

They were created before the trace, so they never pass through the hand-off.
"""

import sys
from typing import Any

from ...internals.patches import Instead, around
from ..plan.resumed import RangeObject
from . import stand_ins
from .bytecode import Loaded
from .trace import Trace


@around(
    "torch._dynamo.variables.builder:VariableBuilder._wrap",
    purpose="recognise a range object or a decorated function that was made before the trace",
    cause="Dynamo has no public way to give a class a variable of its own",
    stage="tracing",
)
def recognise(builder: Any, value: Any, *_: object, **__: object) -> Instead | None:
    """Build the Dynamo variable for an existing range object or decorated function."""
    if not issubclass(type(value), RangeObject):
        variable = stand_ins.variable_for(builder, value)
        return None if variable is None else Instead(variable)
    from .range_variable import RangeVariable

    builder.install_guards(sys.modules["torch._dynamo.guards"].GuardBuilder.TYPE_MATCH)
    binding = Trace.of(builder.tx.output).code.bind(
        value.emitter and value.emitter.label, Loaded(builder.source), is_object=True
    )
    return Instead(RangeVariable(binding, type(value), source=builder.source))


PATCHES = (recognise,)
