"""Generate the Python code for a plan."""

from . import runtime
from .plan import Plan

END_OF_MODULE = f"from {runtime.__name__} import make_call_unwind as _nvtx_unwind; _nvtx_unwind(globals())"
"""The final line of a generated module. It wraps ``call``, and marks the code as having ranges."""


class Python:
    """Writes a plan as Python lines, for Inductor's wrapper code and for FX code."""

    def __init__(self, number: int = 0) -> None:
        self._name, self._run = f"_nvtx_plan_{number}", f"_nvtx_{number}"

    def placeholder(self) -> list[str]:
        return [f"{self._name} = lambda: None"]

    def definition(self, plan: Plan) -> list[str]:
        tags = "".join(f"{_literal(tag)}, " for tag in plan.tags)
        enclosing = plan.enclosing and _literal(plan.enclosing)
        fields = f"({tags}), {plan.calls}, {enclosing}, {', '.join(map(repr, plan[3:]))}"
        return [
            f"from {runtime.__name__} import LoadedPlan as _NvtxPlan",
            "_nvtx_next = next",  # the function may have a parameter of that name
            f"{self._name} = _NvtxPlan({fields}).begin",
        ]

    def opening(self) -> list[str]:
        return [f"{self._run} = {self._name}()"]

    def boundary(self, plan: Plan) -> list[str]:
        """Return the lines for the last boundary of ``plan``.

        ``Run.made`` counts the NVTX calls, so that the right ranges are closed after Ctrl-C. The count is
        exact, since Python raises ``KeyboardInterrupt`` in these lines only when a call returns.
        """
        run, end = self._run, sum(plan.calls)
        calls = (
            f"{run}.made = {index + 1}; {run}.nvtx_calls[{index}]()"
            for index in range(end - plan.calls[-1], end)
        )
        return [
            f"if {run} is not None:",
            f"    if {run}.nvtx_calls: {'; '.join(calls)}",
            f"    else: _nvtx_next({run}.moves)",
        ]

    def closing(self) -> list[str]:
        return [f"if {self._run} is not None: {self._run}.finish()"]


def _literal(tag: str) -> str:
    """Return an ASCII tag as a literal. Punctuation is escaped, as Inductor and FX rewrite code as text."""
    return "'" + "".join(c if c.isalnum() or c in "[], " else f"\\x{ord(c):02x}" for c in tag) + "'"
