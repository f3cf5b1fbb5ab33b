"""Define the Dynamo variable for a range that does nothing."""

import contextlib
from typing import Any

from torch._dynamo import variables
from torch._dynamo.variables.ctx_manager import GenericContextWrappingVariable, NullContextVariable

from .arguments import is_decorated, peek
from .resume_blocks import complete_block_map


class NullRangeVariable(NullContextVariable):
    """A ``nullcontext`` variable that also works as a decorator and with ``ExitStack``.

    It represents a range while ranges are off, and is the base class of ``RangeVariable``.
    """

    _nonvar_fields = frozenset({"kind", "again", *NullContextVariable._nonvar_fields})

    def __init__(self, kind: type, again: Any, **kwargs: Any) -> None:
        # Dynamo copies a variable by passing it its own attributes.
        kwargs.pop("target_values", None)
        super().__init__(**kwargs)
        self.kind, self.again = kind, again

    def python_type(self) -> type:
        """Return the range's class, whose methods Dynamo traces when ``ExitStack`` calls them."""
        return self.kind

    def enter(self, tx: Any) -> Any:
        complete_block_map(tx)
        return super().enter(tx)

    def enter_by_hand(self, tx: Any) -> None:
        """Handle an explicit ``__enter__`` call.

        ``ExitStack`` binds ``__exit__`` next, which Dynamo supports only for generic context variables, so
        the stack's reference is replaced with an ``OnExitStack``.
        """
        while tx is not None and tx.f_code is not contextlib.ExitStack.enter_context.__code__:
            tx = getattr(tx, "parent", None)
        if tx is not None and tx.symbolic_locals["cm"].realize() is self:
            tx.symbolic_locals["cm"] = OnExitStack(self)

    def exit_by_hand(self, tx: Any) -> None:
        pass

    def call_method(self, tx: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name not in ("__enter__", "__exit__"):
            return super().call_method(tx, name, args, kwargs)
        (self.enter_by_hand if name == "__enter__" else self.exit_by_hand)(tx)
        return variables.ConstantVariable.create(None)

    def call_function(self, tx: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return next(iter((*args, *kwargs.values())), self)

    # After a graph break Dynamo calls this function to make the context again.
    def module_name(self) -> str:
        return str(self.again.__module__)

    def fn_name(self) -> str:
        return str(self.again.__name__)


class OnExitStack(GenericContextWrappingVariable):
    """Wraps a range variable in the type that Dynamo can push onto an ``ExitStack``."""

    def __init__(self, entered: NullRangeVariable) -> None:
        super().__init__(object.__new__(entered.kind))
        self.entered = entered

    def exit_by_hand(self, tx: Any) -> None:
        self.entered.exit_by_hand(tx)

    def reconstruct(self, codegen: Any) -> None:
        codegen(self.entered)


def null_result(tx: Any, msg: Any, kind: Any, again: Any) -> Any:
    """Return ``msg`` unchanged if it is being decorated, or else a no-op range variable."""
    return msg if is_decorated(tx, msg) else NullRangeVariable(peek(kind), peek(again))
