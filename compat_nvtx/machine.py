"""Probe the devices. Each probe is a child process: a broken driver or TensorRT can crash or hang it."""

import json
import subprocess
import sys
from typing import Any, NamedTuple

import torch

from .environment import distribution_version

PROBE_TIMEOUT_SECONDS = 60

_GPUS = """
import json, torch
devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
print(json.dumps([
    {"name": gpu.name, "memory_bytes": gpu.total_memory, "capability": f"{gpu.major}.{gpu.minor}"}
    for gpu in devices
]))
"""
_DLA_CORES = "import tensorrt; print(tensorrt.Builder(tensorrt.Logger(tensorrt.Logger.ERROR)).num_DLA_cores)"
_TENSORRT_DISTRIBUTIONS = ("tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-rtx", "tensorrt-rtx-cu13")


class Devices(NamedTuple):
    """None stands for what cannot be known."""

    gpus: list[dict[str, Any]] | None
    tensorrt: str | None
    dla_cores: int | None


class ProbeError(Exception):
    pass


def run_probe(command: list[str], timeout: float | None = PROBE_TIMEOUT_SECONDS) -> list[str]:
    """The lines that ``command`` prints."""
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise ProbeError(f"no answer within {timeout} seconds") from None
    except OSError as error:
        raise ProbeError(str(error)) from None
    if child.returncode:
        complaint = child.stderr.strip().splitlines()
        raise ProbeError(complaint[-1] if complaint else f"exit status {child.returncode}")
    return child.stdout.splitlines()


def _python_answer(code: str) -> Any:
    try:
        return json.loads(run_probe([sys.executable, "-c", code])[-1])
    except (ProbeError, IndexError, ValueError):
        return None


def probe_devices() -> Devices:
    gpus = _python_answer(_GPUS) if torch.version.cuda or torch.version.hip else None
    if gpus is None:  # a CPU build of torch cannot tell
        try:
            gpus = [
                {"name": name}
                for name in run_probe(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"])
            ]
        except ProbeError:
            pass
    tensorrt = next(filter(None, map(distribution_version, _TENSORRT_DISTRIBUTIONS)), None)
    return Devices(gpus, tensorrt, 0 if gpus == [] else _python_answer(_DLA_CORES))


def import_problem(module: str) -> str | None:
    try:
        run_probe([sys.executable, "-c", f"import {module}"])
    except ProbeError as error:
        return str(error)
    return None
