"""A plan, spelled as lines of Python. ``name`` is a global of the generated module, ``run`` a local."""

from . import runtime
from .plan import Plan

END_OF_MODULE = f"from {runtime.__name__} import make_call_unwind as _nvtx_unwind; _nvtx_unwind(globals())"
"""For a module whose function ``call`` holds plans. It also shows that the module has passed our checks."""


def placeholder(name: str) -> str:
    """With this in place of the definition, the other lines do nothing."""
    return f"{name} = lambda: None"


def definition(plan: Plan, name: str) -> list[str]:
    tags = "".join(f"{_literal(tag)}, " for tag in plan.tags)
    enclosing = plan.enclosing and _literal(plan.enclosing)
    return [
        f"from {runtime.__name__} import LoadedPlan as _NvtxPlan",
        "_nvtx_next = next",  # the function may have a parameter of that name
        f"{name} = _NvtxPlan(({tags}), {plan.calls}, {enclosing}, {', '.join(map(repr, plan[3:]))}).begin",
    ]


def opening(name: str, run: str) -> str:
    return f"{run} = {name}()"


def boundary(plan: Plan, run: str) -> list[str]:
    """The last boundary of ``plan``. Python notices Ctrl-C only as a call returns, so ``made`` is exact."""
    end = sum(plan.calls)
    calls = (
        f"{run}.made = {index + 1}; {run}.calls[{index}]()" for index in range(end - plan.calls[-1], end)
    )
    return [
        f"if {run} is not None:",
        f"    if {run}.calls: {'; '.join(calls)}",
        f"    else: _nvtx_next({run}.moves)",
    ]


def closing(run: str) -> str:
    return f"if {run} is not None: {run}.finish()"


def _literal(tag: str) -> str:
    """A tag is ASCII. Its punctuation is escaped, as Inductor and FX search and rewrite code as text."""
    return "'" + "".join(c if c.isalnum() or c in "[], " else f"\\x{ord(c):02x}" for c in tag) + "'"
