"""Implement ``timing.gather``, which collects the timings of all ranks."""

import dataclasses
from typing import Any

import torch.distributed

from ..report.ranks import RankReport
from . import process
from .control import warn_if_off
from .session import sessions
from .snapshot import snapshot


def gather(group: Any = None) -> RankReport:
    """Gather all ranks' timings into a report that prints as a table.

    This is a collective: every rank of ``group`` must call it, and each one gets the report.

    Args:
        group: The process group, or None for the default group.

    >>> from compat_nvtx import timing
    >>> timing.gather().world_size  # with no process group
    1
    """
    warn_if_off()
    # No rank of the group can be missing, and the others are not expected.
    own = process.rank() or 0, dataclasses.replace(snapshot(sessions.current), world_size=None)
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return RankReport(dict([own]))
    gathered: list[Any] = [None for _ in range(torch.distributed.get_world_size(group))]
    torch.distributed.all_gather_object(gathered, own, group)
    return RankReport(dict(gathered))
