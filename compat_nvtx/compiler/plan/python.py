"""A plan, spelled as lines of Python."""

from . import runtime
from .plan import Plan

END_OF_MODULE = f"from {runtime.__name__} import make_call_unwind as _nvtx_unwind; _nvtx_unwind(globals())"
"""For a module whose function ``call`` holds plans. It also shows that the module has passed our checks."""


def opening(plan: Plan, variable: str) -> list[str]:
    enclosing = plan.enclosing and _literal(plan.enclosing)
    return [
        f"from {runtime.__name__} import Run as _NvtxRun",
        f"{variable} = _NvtxRun({enclosing}, {plan.backward}, {plan.has_slots}, {plan.has_backward})",
    ]


def boundary(tag: str, variable: str) -> str:
    return f"{variable}.move_to({_literal(tag)})"


def closing(variable: str) -> str:
    return f"{variable}.finish()"


def _literal(tag: str) -> str:
    """A tag is ASCII. Its punctuation is escaped, as Inductor and FX search and rewrite code as text."""
    return "'" + "".join(c if c.isalnum() or c in "[], " else f"\\x{ord(c):02x}" for c in tag) + "'"
