"""The dataclasses that hold an audit's findings, and the rules for whether it passes."""

import dataclasses
from typing import Literal

Cause = Literal["profiling", "model", "deliberate"]


@dataclasses.dataclass(frozen=True)
class Place:
    """A line of source code, and the function that contains it."""

    filename: str
    lineno: int
    function: str


@dataclasses.dataclass(frozen=True)
class Break(Place):
    """A graph break, with its source line, Dynamo's reason, and a suggested replacement if there is one."""

    source: str
    reason: str
    cause: Cause
    replacement: str | None = None
    range: str | None = None
    """The names of the ranges around the break, outermost first, joined by ``/``."""
    in_baseline: bool = False
    hints: tuple[str, ...] = ()
    """Dynamo's own hints, which are kept only if the model caused the break."""


@dataclasses.dataclass(frozen=True)
class Fallback(Place):
    """A function that runs eagerly, as a whole or from this line on."""

    reason: str
    in_baseline: bool = False


@dataclasses.dataclass(frozen=True)
class Recompile(Place):
    """One recompilation of a function, with the guard whose failure triggered it."""

    guard: str
    cause: Cause
    replacement: str | None = None
    in_baseline: bool = False


@dataclasses.dataclass(frozen=True)
class Export:
    """The outcome of one ``torch.export``: the number of ops, or the error."""

    strict: bool
    ops: int | None
    error: str | None


@dataclasses.dataclass(frozen=True)
class Outside:
    """An op that TensorRT leaves to PyTorch, with the reason and how often it occurs."""

    op: str
    reason: str
    count: int


@dataclasses.dataclass(frozen=True)
class Placement:
    """Which engines run the ops of one range or module. Nested ranges and modules have their own rows."""

    name: str
    engines: tuple[int, ...]
    ops_in_engines: int
    ops_outside_engines: int
    outside: tuple[Outside, ...]


@dataclasses.dataclass(frozen=True)
class TensorRT:
    """How Torch-TensorRT would split the model between its engines and PyTorch."""

    engines: int
    ops_in_engines: int
    ops_outside_engines: int
    rows_by: Literal["range", "module"] = dataclasses.field(default="module", compare=False)
    rows: tuple[Placement, ...] = dataclasses.field(default=(), compare=False)
    requires_full_compilation: bool = False


@dataclasses.dataclass(frozen=True)
class Budget:
    """The highest counts that a baseline allows. A count that is None is not checked."""

    eager_ops: int | None
    engines: int | None = None
    ops_outside_engines: int | None = None
    judges_functions: bool = False
    """Whether the baseline lists fallbacks and recompiles. Those written by earlier releases do not."""


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """The counts and findings of an audit, and the verdict that follows from them.

    Users get the subclass ``Report``, which adds printing and JSON.
    """

    graph_count: int
    captured_ops: int
    eager_ops: int | None
    """The number of forward ops in a compiled call that ran outside any graph, or None if unknown."""
    explain_break_count: int
    """The break count as ``torch._dynamo.explain`` defines it: the first call's graphs, minus one."""
    calls: int
    breaks: tuple[Break, ...]
    fallbacks: tuple[Fallback, ...]
    recompiles: tuple[Recompile, ...]
    warnings: tuple[str, ...]
    torch_version: str
    implementation: str
    exports: tuple[Export, ...] = ()
    tensorrt: TensorRT | None = None
    baseline: Budget | None = None
    max_recompiles: int | None = None
    breaks_only: bool = False
    error: str | None = None
    """The error that Dynamo raised instead of breaking the graph or falling back, as with ``fullgraph``."""

    @property
    def problems(self) -> list[str]:
        """The reasons why the audit fails, in a few words each. The list is empty if it passes."""
        problems = []
        if not self.graph_count and not (self.baseline and self.breaks):
            problems.append("nothing compiled")
        if self.error is not None:
            problems.append("a compiled call raised")
        problems += self._new_findings()
        if self.baseline is not None and not self.breaks_only:
            problems += self._counts_over_budget(self.baseline)
        if self.max_recompiles is not None and len(self.recompiles) > self.max_recompiles:
            problems.append(f"recompiles: {len(self.recompiles)}, over the limit of {self.max_recompiles}")
        if self.tensorrt is not None:
            problems += self._engine_problems(self.tensorrt)
        failed_exports = [each for each in self.exports if each.error]
        return problems + [
            f"{'strict' if each.strict else 'non-strict'} export failed" for each in failed_exports
        ]

    def _new_findings(self) -> list[str]:
        judged: dict[str, tuple[Break | Fallback | Recompile, ...]] = {"graph breaks": self.breaks}
        if self.baseline is None or self.baseline.judges_functions:
            judged["functions that fell back to eager"] = self.fallbacks
        if self.baseline is not None and self.baseline.judges_functions:
            judged["recompiles"] = self.recompiles
        counts = {name: sum(not each.in_baseline for each in found) for name, found in judged.items()}
        prefix = "" if self.baseline is None else "new "
        return [f"{prefix}{name}: {count}" for name, count in counts.items() if count]

    def _engine_problems(self, tensorrt: TensorRT) -> list[str]:
        if not tensorrt.engines and not (self.baseline and self.baseline.engines == 0):
            return ["no TensorRT engine was made"]
        if tensorrt.requires_full_compilation and tensorrt.ops_outside_engines:
            return [f"ops outside engines, despite require_full_compilation: {tensorrt.ops_outside_engines}"]
        return []

    def _counts_over_budget(self, budget: Budget) -> list[str]:
        """Return a message for each count that exceeds the baseline's."""
        counts = [("eager ops", budget.eager_ops, self.eager_ops)]
        if self.tensorrt:
            counts += [
                ("engines", budget.engines, self.tensorrt.engines),
                ("ops outside engines", budget.ops_outside_engines, self.tensorrt.ops_outside_engines),
            ]
        return [
            f"{name} rose from {allowed} to {found}"
            for name, allowed, found in counts
            if allowed is not None and (found or 0) > allowed
        ]

    @property
    def ok(self) -> bool:
        """Whether the audit passes."""
        return not self.problems
