"""Describe this process: its rank, its script and its interpreter."""

import os
import sys

import torch

from ...internals.cuda import has_started
from ...internals.process_group import index_in_spawn, rank_in_torch
from ...util.signals import ignoring
from .. import machine
from ..launcher import processes
from ..launcher.cpu_peaks import Interpreter
from ..record.rows import Origin


def rank() -> int | None:
    ranks = rank_in_torch(), index_in_spawn(), processes.rank_from_launcher()
    return next((each for each in ranks if each is not None), None)


def world_size() -> int | None:
    """Return the number of ranks on this node if known, since the other nodes report separately."""
    stated = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE", "")
    return int(stated) if stated.isdecimal() and rank() is not None else None


def origin() -> Origin:
    process = machine.describe_process()
    return Origin(
        script=_script(),
        python=process.python,
        torch=process.torch,
        compat_nvtx=process.compat_nvtx,
        device=_gpu() if has_started() else process.cpu,
        threads=process.threads,
    )


def interpreter() -> Interpreter:
    threads = torch.get_num_threads()
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = os.path.dirname(os.path.dirname(torch.__file__))
    return Interpreter(sys.executable, packages, threads, cores=min(threads, usable or threads))


def _script() -> str | None:
    main = sys.modules.get("__main__")
    if name := getattr(getattr(main, "__spec__", None), "name", None):
        return str(name).removesuffix(".__main__")
    # Python deletes `__file__` before the script's process exits.
    path = getattr(main, "__file__", None) or getattr(getattr(main, "__loader__", None), "path", None)
    return os.path.basename(path) if isinstance(path, str) else None


def _gpu() -> str | None:
    with ignoring(Exception):  # still write the record if the device has failed
        return torch.cuda.get_device_name()
    return None
