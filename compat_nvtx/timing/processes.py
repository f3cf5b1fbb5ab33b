"""Which of a job's processes this is."""

import multiprocessing
import os
from pathlib import Path

import torch.distributed

from ..files import FilePath

_importer = os.getpid()


def rank() -> int | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    typed = os.environ.get("RANK", "")  # torchrun's, which outlives the process group
    return int(typed) if typed.isdecimal() and "WORLD_SIZE" in os.environ else None


def worker() -> int | None:
    """The id of this process, if it is a fork or a ``multiprocessing`` child."""
    return os.getpid() if os.getpid() != _importer or multiprocessing.parent_process() else None


def describe_process() -> str:
    parts = (("rank", rank()), ("process", worker()))
    return ", ".join(f"{name} {number}" for name, number in parts if number is not None)


def with_tag(path: FilePath, name: str, number: int | None) -> Path:
    """``times.json`` becomes ``times.rank1.json``."""
    path = Path(path)
    if number is None or (path.exists() and not path.is_file()):  # such as /dev/stdout
        return path
    return path.with_name(f"{path.stem}.{name}{number}{path.suffix}")
