"""Dynamo's stand-in for a range that does nothing: a null context that can also decorate."""

from typing import Any

from torch._dynamo.variables.ctx_manager import NullContextVariable

from .arguments import is_decorated
from .resume_blocks import complete_block_map


class NullRangeVariable(NullContextVariable):
    def enter(self, tx: Any) -> Any:
        complete_block_map(tx)
        return super().enter(tx)

    def call_function(self, tx: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return args[0] if args else self

    # After a graph break Dynamo calls this function to make the context again.
    def module_name(self) -> str:
        return "compat_nvtx.ranges.null_class"

    def fn_name(self) -> str:
        return "NullContextDecoratorCompat"


def null_result(msg: Any) -> Any:
    return msg if is_decorated(msg) else NullRangeVariable()
