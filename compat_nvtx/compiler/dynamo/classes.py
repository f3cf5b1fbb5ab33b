"""Have Dynamo call a function in the place of a class."""

import sys
from typing import Any

from ...internals.patches import Instead, around

TRACED_AS = "_nvtx_traced_as"
"""The name of the class attribute that holds the function to trace in place of the constructor."""


@around(
    "torch._dynamo.variables.user_defined:UserDefinedClassVariable.call_function",
    purpose="trace the patched nvtx.annotate as a range",
    cause="Dynamo cannot follow a __new__ that returns something else than an instance",
    until=(2, 8),
    stage="patch_nvtx",
    loss="nvtx.annotate may break graphs",
)
def _call_instead(variable: Any, tx: Any, args: Any, kwargs: Any, *_: object, **__: object) -> Instead | None:
    if (function := vars(variable.value).get(TRACED_AS)) is None:
        return None
    traced = sys.modules["torch._dynamo.variables"].UserFunctionVariable(function)
    return Instead(traced.call_function(tx, args, kwargs))


PATCHES = (_call_instead,)
