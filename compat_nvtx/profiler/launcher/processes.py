"""Identify a process's rank and role in the job, and query the OS about it."""

import os
import sys
import time
from pathlib import Path

from ...util.files import FilePath, is_a_stream
from ...util.signals import ignoring

# The rank and world size variables of each launcher. An earlier launcher may run inside a later one.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("PMIX_RANK", "PMIX_SIZE"),
)
_importer = os.getpid()
_STATE, _START_TIME = 0, 19
"""These are indices into the fields that follow the process name in ``/proc/PID/stat``."""


def rank_from_launcher() -> int | None:
    """Return the rank from the environment of torchrun, MPI or Slurm, or None if there is none."""
    if "WORLD_SIZE" in os.environ and (found := _number("RANK")) is not None:  # torchrun's
        return found
    # A batch script is one process, however many tasks it has asked for.
    is_batch_script = "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
    for own, size in _LAUNCHERS:
        ranks = None if is_batch_script and size.startswith("SLURM") else _number(size)
        if (found := _number(own)) or (found == 0 and (ranks or 1) > 1):
            return found
        if found == 0 and ranks == 1:
            break
    return None


def _number(variable: str) -> int | None:
    typed = os.environ.get(variable, "")
    return int(typed) if typed.isascii() and typed.isdecimal() and len(typed) < 10 else None


def worker() -> int | None:
    """Return this process's PID if it is a fork or a ``multiprocessing`` child, and None otherwise."""
    multiprocessing = sys.modules.get("multiprocessing")
    is_a_child = os.getpid() != _importer or (multiprocessing and multiprocessing.parent_process())
    return os.getpid() if is_a_child else None


def is_a_daemon() -> bool:
    """Return whether this is a daemon, such as a DataLoader or pool worker, which only inherits its rank."""
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.current_process().daemon)


def is_running(pid: int) -> bool:
    with ignoring(OSError):  # in a container, a dead orphan may never be reaped
        return _stat_field(pid, _STATE) != b"Z"
    with ignoring(OSError, AttributeError):  # it has died, or this is Windows
        return os.getpgid(pid) > 0
    return False


def start_time() -> float | None:
    """Return when this process started, on the ``time.time`` clock, or None if that is unknown."""
    with ignoring(OSError, ValueError, IndexError, AttributeError):  # Linux only
        since_boot = int(_stat_field("self", _START_TIME)) / os.sysconf("SC_CLK_TCK")
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot
    return None


def _stat_field(process: int | str, index: int) -> bytes:
    after_its_name = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2]
    return after_its_name.split()[index]


def name_of_process(rank: int | None, worker: int | None) -> str:
    parts = (("rank", rank), ("process", worker))
    return ", ".join(f"{name} {number}" for name, number in parts if number is not None)


def with_tag(path: FilePath, name: str, number: int | str | None) -> Path:
    """Insert a tag before the suffix, so that ``times.json`` becomes ``times.rank1.json``."""
    path = Path(path)
    if number is None or is_a_stream(path):
        return path
    return path.with_name(f"{path.stem}.{name}{number}{path.suffix}")
