"""Remember a process's rank, since reports are often written after ``destroy_process_group()``."""

import multiprocessing

import torch.distributed

from .patches import around

_last: list[int | None] = [None]


def rank_in_torch() -> int | None:
    """Return the rank in the default process group, or the last known rank if that was destroyed."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        _last[0] = torch.distributed.get_rank()
    return _last[0]


def index_in_spawn() -> int | None:
    """Return the index that ``torch.multiprocessing.spawn`` gave this process, or None."""
    process = vars(multiprocessing.current_process())
    if getattr(process.get("_target"), "__module__", None) != "torch.multiprocessing.spawn":
        return None
    return next((each for each in process.get("_args", ()) if type(each) is int), None)


# Scripts often import `destroy_process_group` by name before we can patch it, so patch its helper.
@around(
    "torch.distributed.distributed_c10d:_update_default_pg",
    purpose="note the rank before the process group ends",
    cause="torch forgets the rank at destroy_process_group(), and has no hook there",
    stage="ranks",
    loss="files that are written after destroy_process_group() may lack the rank in their name",
)
def _note_rank(pg: object, *_: object, **__: object) -> None:
    if pg is None:
        rank_in_torch()


PATCHES = (_note_rank,) if torch.distributed.is_available() else ()
