"""An audit's results as users get them: they print as text, and turn into JSON and back."""

import dataclasses
import html
from typing import Any

from ..files import versioned
from ..typed_json import from_json
from .results import Break, Budget, Export, Fallback, Outside, Place, Placement, Recompile, Results, TensorRT
from .text import as_text

# Pickled reports name the classes of their parts by this module.
__all__ = [
    "Break",
    "Budget",
    "Export",
    "Fallback",
    "Outside",
    "Place",
    "Placement",
    "Recompile",
    "Report",
    "TensorRT",
]
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, repr=False)
class Report(Results):
    def to_dict(self) -> dict[str, Any]:
        return versioned("audit", FORMAT_VERSION, {"ok": self.ok, **dataclasses.asdict(self)})

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(as_text(self))}</pre>"


def report_from_dict(content: dict[str, Any]) -> Report:
    fields = {key: value for key, value in content.items() if key not in ("format", "version", "ok")}
    return from_json(Report, fields, "the report")
