"""Create the patches through which the audit and the profiler watch the compiler."""

from collections.abc import Callable
from typing import Any

from ...internals.patches import Patch, around
from ...util.imports import after_import

STAGE, LOSS = "the audit", "the audit can give no verdict"


def after_dynamo(action: Callable[[], None]) -> None:
    after_import("torch._dynamo", action)


def watch(target: str, hook: Callable[..., Any], stage: str = STAGE, loss: str = LOSS) -> Patch:
    """Return a patch that runs ``hook`` around ``target`` to observe a compilation."""
    return around(
        target,
        purpose="watch a compilation",
        cause="torch's own reports leave out frames that fall back to eager, and what TensorRT refuses",
        stage=stage,
        loss=loss,
    )(hook)
