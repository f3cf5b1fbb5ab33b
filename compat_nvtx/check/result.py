"""The result type of ``compat-nvtx doctor --check``."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Result:
    """Whether ranges work in one configuration, named by ``path``, on one device."""

    path: str
    device: str
    status: Literal["ok", "failed", "skipped"]
    """A check is skipped if torch is too old, fails even without ranges, or misses an expected cache hit."""
    detail: str = ""
