"""What timing needs to have in place before it starts, which may be at any moment."""

import os

from ..internals import compilations, cuda_graphs
from ..settings import SETTINGS
from .entries import spans
from .recorder import recorder
from .stack import forget_all

PATCHES = (*compilations.PATCHES, *cuda_graphs.PATCHES)


def _after_fork() -> None:
    recorder.start_afresh()
    forget_all()
    spans.open.set(())


def activate() -> None:
    for patch in PATCHES:
        patch.install()
    recorder.limit_to(SETTINGS.steps)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
