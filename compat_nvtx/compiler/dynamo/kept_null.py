"""Make Dynamo recognize a no-op range that is kept on ``self`` or in a global.

Dynamo looks each value's exact type up in a table. Our two classes get an entry there, which replaces nothing
of torch's, and which no other value meets. So this is done while ranges are off too.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ...internals.fallbacks import warning_on_failure
from ...util.imports import after_import
from .handoff import NullStandIn

_LOSS = "a range that is kept on self or in a global may break graphs while ranges are off"


def register(classes: Sequence[type], make_again: Callable[[], object]) -> None:
    """Add ``classes`` to Dynamo's type table. ``make_again`` recreates such a range after a graph break."""

    def add_entries() -> None:
        with warning_on_failure("kept ranges", _LOSS):
            for table in _type_tables():
                table.update(dict.fromkeys(classes, functools.partial(_variable_for, make_again)))

    after_import("torch._dynamo", add_entries)


def _type_tables() -> list[dict[type, Any]]:
    builder = sys.modules["torch._dynamo.variables.builder"].VariableBuilder
    if hasattr(builder, "_type_dispatch_impl"):  # it has a table for each value of `trace_numpy`
        return [builder._type_dispatch_impl(True), builder._type_dispatch_impl(False)]
    return [builder._type_dispatch()]


def _variable_for(make_again: Callable[[], object], builder: Any, _: object) -> Any:
    from .null_variable import NullRangeVariable

    builder.install_guards(sys.modules["torch._dynamo.guards"].GuardBuilder.TYPE_MATCH)
    return NullRangeVariable(NullStandIn, make_again, source=builder.source)
