"""What a timing file is a record of. It holds no arguments or variables, since those can hold secrets."""

import dataclasses
import importlib.metadata
import os
import platform
import sys

import torch

from .. import machine
from ..internals.cuda import has_started
from ..signals import reraise_from_handler


@dataclasses.dataclass(frozen=True)
class Origin:
    """None stands for what is not known."""

    script: str | None = None
    python: str | None = None
    torch: str | None = None
    compat_nvtx: str | None = None
    device: str | None = None
    threads: int | None = None
    exit_status: int | None = None
    """That of the whole job, which only ``compat-nvtx run`` knows."""


@dataclasses.dataclass(frozen=True)
class Interpreter:
    """The Python that has run the job, and how much of the CPU it could use. It is in no saved file."""

    executable: str
    packages: str
    """The folder that it has imported torch from."""
    threads: int
    cores: int


def of_this_process() -> Origin:
    ours = next(iter(importlib.metadata.distributions(name="compat_nvtx")), None)
    versions = platform.python_version(), str(torch.__version__), ours.version if ours else None
    return Origin(_script(), *versions, _device(), torch.get_num_threads())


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


def _device() -> str | None:
    try:
        return torch.cuda.get_device_name() if has_started() else machine.cpu_name()
    except Exception as error:  # a device that has failed must not cost the record
        reraise_from_handler(error)
        return None


def differences(before: Origin | None, after: Origin | None) -> list[tuple[str, object, object]]:
    """Each field that both know and that differs, with its two values."""
    first, second = (dataclasses.asdict(each or Origin()) for each in (before, after))
    pairs = ((name.replace("exit_", "exit "), first[name], second[name]) for name in first)
    return [(name, one, other) for name, one, other in pairs if one != other and None not in (one, other)]
