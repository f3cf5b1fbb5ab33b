"""Whether ranges can be carried into compiled code, and the one warning when they cannot."""

import functools
from typing import Literal, NamedTuple

import torch

from ..diagnostics import warn_once
from ..environment import parse_release

OLDEST_WITH_INNER_RANGES = (2, 6)


class Support(NamedTuple):
    level: Literal["none", "forward and backward"]
    reason: str | None = None


def _describe(stage: str, error: BaseException) -> str:
    return f"torch's internals are not as expected for {stage} ({type(error).__name__}: {error})"


def warn_missing(reason: str) -> None:
    warn_once("inner ranges", f"ranges inside compiled code will be missing, because {reason}")


def give_up(stage: str, error: BaseException) -> None:
    warn_missing(_describe(stage, error))


@functools.cache
def prepare_backends() -> Support:
    """Patch what lies between Dynamo and the running code. Each patch is inert for untagged graphs."""
    if (parse_release(torch.__version__) or (0, 0)) < OLDEST_WITH_INNER_RANGES:
        return Support("none", f"torch {torch.__version__} drops node metadata; they need torch 2.6 or newer")
    try:
        from .backends import fx as fx_backends
        from .backends import inductor
        from .plan import rewrites, tags

        tags.survive_retracing()
        for part in (inductor, rewrites, fx_backends):
            part.install()
    except Exception as error:
        return Support("none", _describe("compiling", error))
    return Support("forward and backward")
