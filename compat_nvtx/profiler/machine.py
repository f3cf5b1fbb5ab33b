"""Describe the machine. A child process probes each device, as a broken driver can crash or hang it."""

import dataclasses
import functools
import json
import platform
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..environment import distribution_version
from ..util.children import ChildError, run_child
from ..util.signals import ignoring, reraise_from_handler
from .record.benchmarks import Gpu

_GPUS = """
import json, torch
devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
print(json.dumps([
    [
        str(getattr(gpu, "uuid", "")),
        {"name": gpu.name, "memory_bytes": gpu.total_memory, "capability": f"{gpu.major}.{gpu.minor}"},
    ]
    for gpu in devices
]))
"""
_CUDNN = "import torch; print(torch.backends.cudnn.version())"  # it starts CUDA
_DLA_CORES = "import tensorrt; print(tensorrt.Builder(tensorrt.Logger(tensorrt.Logger.ERROR)).num_DLA_cores)"
_TENSORRT_DISTRIBUTIONS = ("tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-rtx", "tensorrt-rtx-cu13")


class Devices(NamedTuple):
    """This describes the machine's accelerators. A field is None if it cannot be determined."""

    gpus: tuple[Gpu, ...] | None
    driver: str | None
    tensorrt: str | None
    dla_cores: int | None


class Process(NamedTuple):
    """This describes the software and CPU of this process, without initializing a device."""

    python: str
    torch: str
    compat_nvtx: str | None
    cpu: str | None
    threads: int


def describe_process() -> Process:
    return Process(
        python=platform.python_version(),
        torch=str(torch.__version__),
        compat_nvtx=distribution_version("compat_nvtx"),
        cpu=_cpu_name(),
        threads=torch.get_num_threads(),
    )


def _python_answer(code: str) -> Any:
    try:
        return json.loads(run_child([sys.executable, "-c", code])[-1])
    except (ChildError, IndexError, ValueError) as error:
        reraise_from_handler(error)
        return None


@functools.cache
def _gpus_of_torch() -> Any:
    """Return the GPUs that torch sees, or None on a CPU-only build."""
    return _python_answer(_GPUS) if torch.version.cuda or torch.version.hip else None


@functools.cache
def _dla_cores() -> Any:
    return _python_answer(_DLA_CORES)


def _gpus_of_the_driver() -> dict[str, tuple[Gpu, str]] | None:
    """Return each GPU and its driver version by UUID. This is not cached, because clock speeds change."""
    query = "uuid,driver_version,memory.total,clocks.sm,clocks.max.sm,clocks.mem,name"
    try:
        lines = run_child(["nvidia-smi", f"--query-gpu={query}", "--format=csv,noheader,nounits"])
    except ChildError:
        return None
    found = {}
    for fields in (line.split(", ", 6) for line in lines):
        if len(fields) == 7:
            uuid, driver, *numbers, name = fields
            mebibytes, *clocks = (int(each) if each.isdecimal() else None for each in numbers)  # or "[N/A]"
            found[uuid.removeprefix("GPU-")] = (
                Gpu(name, mebibytes and mebibytes * 2**20, None, *clocks),
                driver,
            )
    return found or None


def probe_devices() -> Devices:
    listed = _gpus_of_the_driver() or {}
    gpus = tuple(gpu for gpu, _ in listed.values()) or None
    if (visible := _gpus_of_torch()) is not None:  # it heeds CUDA_VISIBLE_DEVICES, and so may have fewer
        gpus = tuple(
            dataclasses.replace(listed[uuid][0] if uuid in listed else Gpu(""), **properties)
            for uuid, properties in visible
        )
    return Devices(
        gpus=gpus,
        driver=next((driver for _, driver in listed.values()), None),
        tensorrt=next(filter(None, map(distribution_version, _TENSORRT_DISTRIBUTIONS)), None),
        dla_cores=0 if gpus == () else _dla_cores(),
    )


def _cpu_name() -> str | None:
    with ignoring(OSError):
        found = re.search(
            r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(errors="replace"), re.MULTILINE
        )
        return found[1] if found else None
    return platform.processor() or None


@functools.cache
def cudnn_version() -> int | None:
    return _python_answer(_CUDNN) if torch.version.cuda else None


def import_problem(module: str) -> str | None:
    """Import the module in a child process, and return the error message if that fails."""
    try:
        run_child([sys.executable, "-c", f"import {module}"])
    except ChildError as error:
        return str(error)
    return None
