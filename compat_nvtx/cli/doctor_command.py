"""``compat-nvtx doctor``: what was chosen, why, and what could stand in the way of a profile."""

import argparse
import dataclasses
import json
import platform
from typing import Any

from .. import machine, ranges
from ..check.parent import run_check
from ..compiler.activate import obstacle
from ..environment import distribution_version, parse_release
from ..internals.nvtx_bindings import torch_has_nvtx
from ..listeners.nvtx.events import prefers_the_package, tool
from ..settings import SETTINGS
from ..tables import table


def register(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="show the chosen implementation and the installation's state")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--check",
        action="store_true",
        help="run a tiny model through each compiler, and exit with 1 if one loses its ranges",
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    findings = examine()
    if not options.json:
        print(_as_text(findings), flush=True)
    results = list(run_check()) if options.check else []
    checks = {"checks": list(map(dataclasses.asdict, results))} if options.check else {}
    if options.json:
        print(json.dumps(findings | checks, indent=2))
    elif results:
        print(f"\n{table(['path', 'device', 'ranges', ''], list(map(dataclasses.astuple, results)), '<<<<')}")
    return int(any(result.status == "failed" for result in results))


def examine() -> dict[str, Any]:
    environment = ranges.ENVIRONMENT
    devices = machine.probe_devices()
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
            "compat_nvtx": distribution_version("compat_nvtx"),
            "python": platform.python_version(),
            "torch": environment.torch,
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


def _as_text(findings: dict[str, Any]) -> str:
    gpus, dla_cores = findings["gpus"], findings["dla_cores"]
    rows = [
        ("implementation", findings["implementation"]),
        ("because", findings["reason"]),
        *((name, version or "not installed") for name, version in findings["versions"].items()),
        ("inner ranges", findings["inner_ranges"]),
        ("emits through", findings["emits_through"] or "nothing"),
        ("profiler", "attached" if findings["profiler_attached"] else "not attached"),
        ("GPUs", "unknown" if gpus is None else ", ".join(gpu["name"] for gpu in gpus) or "none"),
        ("driver", findings["driver"] or "unknown"),
        ("DLA cores", "unknown" if dla_cores is None else dla_cores),
        *(("warning", warning) for warning in findings["warnings"]),
    ]
    return "\n".join(f"{name:<16}{value}" for name, value in rows)
