"""Probe the devices. Each probe is a child process: a broken driver or TensorRT can crash or hang it."""

import dataclasses
import functools
import json
import platform
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .environment import distribution_version
from .signals import ignoring, reraise_from_handler

PROBE_TIMEOUT_SECONDS = 60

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


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int | None = None
    capability: str | None = None
    sm_clock_mhz: int | None = None
    max_sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None

    def __str__(self) -> str:
        clocks = f" at {self.sm_clock_mhz} MHz, memory {self.memory_clock_mhz} MHz"
        return self.name + (clocks if self.sm_clock_mhz and self.memory_clock_mhz else "")


class Devices(NamedTuple):
    """None stands for what cannot be known."""

    gpus: tuple[Gpu, ...] | None
    driver: str | None
    tensorrt: str | None
    dla_cores: int | None


class ProbeError(Exception):
    pass


def run_probe(
    command: list[str],
    timeout: float | None = PROBE_TIMEOUT_SECONDS,
    variables: Mapping[str, str] | None = None,
) -> list[str]:
    """The lines that ``command`` prints."""
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env=variables,
        )
    except subprocess.TimeoutExpired:
        raise ProbeError(f"no answer within {timeout} seconds") from None
    except OSError as error:
        reraise_from_handler(error)
        raise ProbeError(str(error)) from None
    if child.returncode:
        complaint = child.stderr.strip().splitlines()
        raise ProbeError(complaint[-1] if complaint else f"exit status {child.returncode}")
    return child.stdout.splitlines()


def _python_answer(code: str) -> Any:
    try:
        return json.loads(run_probe([sys.executable, "-c", code])[-1])
    except (ProbeError, IndexError, ValueError) as error:
        reraise_from_handler(error)
        return None


@functools.cache
def _gpus_of_torch() -> Any:
    """None from a CPU build, which cannot tell."""
    return _python_answer(_GPUS) if torch.version.cuda or torch.version.hip else None


@functools.cache
def _dla_cores() -> Any:
    return _python_answer(_DLA_CORES)


def _gpus_of_the_driver() -> dict[str, tuple[Gpu, str]] | None:
    """Each GPU and the driver's version, by UUID. Asked anew each time, as the clocks move."""
    query = "uuid,driver_version,memory.total,clocks.sm,clocks.max.sm,clocks.mem,name"
    try:
        lines = run_probe(["nvidia-smi", f"--query-gpu={query}", "--format=csv,noheader,nounits"])
    except ProbeError:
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


def cpu_name() -> str | None:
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
    try:
        run_probe([sys.executable, "-c", f"import {module}"])
    except ProbeError as error:
        return str(error)
    return None
