"""What the check found for one way of running a model."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Result:
    path: str
    device: str
    status: Literal["ok", "failed", "skipped"]
    """Skipped: this torch is too old for it, or cannot run it here even without ranges."""
    detail: str = ""
