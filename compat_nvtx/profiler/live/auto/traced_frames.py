"""Read the variables of functions that Dynamo is tracing, which have no frames on Python's stack."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ....internals.fallbacks import warning_on_failure
from ....internals.flags import is_called_by

_TRACER = "torch._dynamo.symbolic_convert"


def traced_variables() -> Iterator[tuple[Mapping[str, Any], Mapping[str, Any]]]:
    """Return the globals and locals of each traced function, innermost first, without adding guards."""
    found = []
    if is_called_by(_TRACER):
        with warning_on_failure("--auto", "a model that compiled code calls may be named by its class"):
            from ....compiler.dynamo.arguments import peek

            tx = sys.modules[_TRACER].InstructionTranslator.current_tx().output.current_tx
            while tx is not None:
                traced = {name: peek(variable) for name, variable in tx.symbolic_locals.items()}
                parent = getattr(tx, "parent", None)  # on torch 2.6, the outermost has none
                found.append((tx.f_globals, {**traced, **tx.f_locals} if parent is None else traced))
                tx = parent
    return iter(found)
