"""What an audit found."""

import dataclasses
from typing import Literal

Cause = Literal["profiling", "model", "deliberate"]


@dataclasses.dataclass(frozen=True)
class Place:
    filename: str
    lineno: int
    function: str


@dataclasses.dataclass(frozen=True)
class Break(Place):
    source: str
    reason: str
    cause: Cause
    replacement: str | None = None
    range: str | None = None
    """The ranges around it, outermost first, joined by ``/``."""
    in_baseline: bool = False
    hints: tuple[str, ...] = ()
    """torch's own, for a break of the model's."""


@dataclasses.dataclass(frozen=True)
class Fallback(Place):
    """A function that runs eagerly, as a whole or from this line on."""

    reason: str
    in_baseline: bool = False


@dataclasses.dataclass(frozen=True)
class Recompile(Place):
    guard: str
    cause: Cause
    replacement: str | None = None
    in_baseline: bool = False


@dataclasses.dataclass(frozen=True)
class Export:
    strict: bool
    ops: int | None
    error: str | None


@dataclasses.dataclass(frozen=True)
class Outside:
    op: str
    reason: str
    count: int


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where the ops of one range or module run, without those of the ones inside it."""

    name: str
    engines: tuple[int, ...]
    ops_in_engines: int
    ops_outside_engines: int
    outside: tuple[Outside, ...]


@dataclasses.dataclass(frozen=True)
class TensorRT:
    engines: int
    ops_in_engines: int
    ops_outside_engines: int
    rows_by: Literal["range", "module"] = dataclasses.field(default="module", compare=False)
    rows: tuple[Placement, ...] = dataclasses.field(default=(), compare=False)
    requires_full_compilation: bool = False


@dataclasses.dataclass(frozen=True)
class Budget:
    eager_ops: int | None
    engines: int | None = None
    ops_outside_engines: int | None = None
    judges_functions: bool = False
    """Whether the baseline holds fallbacks and recompiles, as those of earlier releases do not."""


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    graph_count: int
    captured_ops: int
    eager_ops: int | None
    """Forward ops that ran in a compiled call but outside any graph; None if they cannot be counted."""
    explain_break_count: int
    """What ``torch._dynamo.explain`` says of the first call: its graphs, less one."""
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
    """What a compiled call has raised in place of a graph break or a fallback, as with ``fullgraph=True``."""

    @property
    def problems(self) -> list[str]:
        """Why the audit fails, in a few words each."""
        problems = []
        if not self.graph_count and not (self.baseline and self.breaks):
            problems.append("nothing compiled")
        if self.error is not None:
            problems.append("a compiled call raised")
        problems += self._new_findings()
        if self.baseline is not None and not self.breaks_only:
            problems += self._rises(self.baseline)
        if self.max_recompiles is not None and len(self.recompiles) > self.max_recompiles:
            problems.append(f"recompiles: {len(self.recompiles)}, over the limit of {self.max_recompiles}")
        if self.tensorrt is not None:
            problems += self._of_engines(self.tensorrt)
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

    def _of_engines(self, tensorrt: TensorRT) -> list[str]:
        if not tensorrt.engines and not (self.baseline and self.baseline.engines == 0):
            return ["no TensorRT engine was made"]
        if tensorrt.requires_full_compilation and tensorrt.ops_outside_engines:
            return [f"ops outside engines, despite require_full_compilation: {tensorrt.ops_outside_engines}"]
        return []

    def _rises(self, budget: Budget) -> list[str]:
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
        return not self.problems
