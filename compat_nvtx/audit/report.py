"""What an audit found."""

import dataclasses
import html
from typing import Any, Literal

from ..files import versioned
from ..records import from_json
from .text import as_text

FORMAT_VERSION = 1
Cause = Literal["profiling", "model"]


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


@dataclasses.dataclass(frozen=True)
class Fallback(Place):
    """A function that runs eagerly, as a whole or from this line on."""

    reason: str


@dataclasses.dataclass(frozen=True)
class Recompile(Place):
    guard: str
    cause: Cause
    replacement: str | None = None


@dataclasses.dataclass(frozen=True)
class Export:
    strict: bool
    ops: int | None
    error: str | None


@dataclasses.dataclass(frozen=True)
class TensorRT:
    engines: int
    ops_in_engines: int
    ops_outside_engines: int


@dataclasses.dataclass(frozen=True)
class Budget:
    eager_ops: int | None


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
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

    @property
    def problems(self) -> list[str]:
        """Why the audit fails, in a few words each."""
        new = [each for each in self.breaks if not each.in_baseline]
        problems = [f"{'new ' * bool(self.baseline)}graph breaks: {len(new)}"] if new else []
        if self.baseline is None:
            problems += (
                [f"functions that fell back to eager: {len(self.fallbacks)}"] if self.fallbacks else []
            )
        elif self.baseline.eager_ops is not None and (self.eager_ops or 0) > self.baseline.eager_ops:
            problems.append(f"eager ops rose from {self.baseline.eager_ops} to {self.eager_ops}")
        if not self.graph_count and not (self.baseline and self.breaks):
            problems.insert(0, "nothing compiled")
        return problems + [
            f"{'strict' if each.strict else 'non-strict'} export failed"
            for each in self.exports
            if each.error
        ]

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        return versioned("audit", FORMAT_VERSION, {"ok": self.ok, **dataclasses.asdict(self)})

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(as_text(self))}</pre>"


def report_from_dict(content: dict[str, Any]) -> Report:
    fields = {key: value for key, value in content.items() if key not in ("format", "version", "ok")}
    return from_json(Report, fields, "the report")
