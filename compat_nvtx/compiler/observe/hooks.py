"""The audit's patches, which last as long as it watches."""

from collections.abc import Callable
from typing import Any

from ...internals.patches import Patch, around


def watch(target: str, hook: Callable[..., Any]) -> Patch:
    return around(
        target,
        purpose="watch a compilation",
        cause="torch's own reports leave out frames that fall back to eager, and what TensorRT refuses",
        stage="the audit",
        loss="the audit can give no verdict",
    )(hook)
