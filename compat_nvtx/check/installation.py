"""Describe the installation for ``compat-nvtx doctor``."""

import dataclasses
from typing import Any

from .. import ranges
from ..compiler.activate import obstacle
from ..environment import distribution_version, parse_release
from ..internals.nvtx_bindings import torch_has_nvtx
from ..listeners.nvtx.events import prefers_the_package, tool
from ..profiler import machine
from ..settings import SETTINGS


def examine() -> dict[str, Any]:
    """Return the chosen implementation, the versions, the devices, and any problems that affect profiling."""
    environment = ranges.ENVIRONMENT
    process, devices = machine.describe_process(), machine.probe_devices()
    warnings = [*SETTINGS.problems]
    if environment.torch_tensorrt is not None:
        release = parse_release(environment.torch_tensorrt)
        if release is None:
            warnings.append("The version of Torch-TensorRT is unreadable; reinstall it.")
        elif release != parse_release(environment.torch):
            warnings.append(
                f"Torch-TensorRT {environment.torch_tensorrt} does not match torch {environment.torch}; "
                f"it requires torch {release[0]}.{release[1]}."
            )
        if problem := machine.import_problem("torch_tensorrt"):
            warnings.append(f"Torch-TensorRT fails to import: {problem}")
    sink = "nvtx" if prefers_the_package() else "torch.cuda.nvtx" if torch_has_nvtx() else None
    if sink is None:
        warnings.append("This torch has no NVTX and the nvtx package is missing, so no range can be emitted.")
    if reason := obstacle():
        warnings.append(f"Ranges inside compiled code will be missing, because {reason}.")
    return {
        "implementation": ranges.CHOICE.implementation,
        "reason": ranges.CHOICE.reason,
        "versions": {
            "compat_nvtx": process.compat_nvtx,
            "python": process.python,
            "torch": process.torch,
            "torch_tensorrt": environment.torch_tensorrt,
            "tensorrt": devices.tensorrt,
            "nvtx": distribution_version("nvtx"),
        },
        "inner_ranges": "none" if reason else "forward and backward",
        "emits_through": sink,
        "profiler_attached": tool.look(),
        "gpus": None if devices.gpus is None else list(map(dataclasses.asdict, devices.gpus)),
        "driver": devices.driver,
        "dla_cores": devices.dla_cores,
        "warnings": warnings,
    }
