"""What torch.profiler saw of a device: each kernel, and the ranges around its launch."""

import contextlib
import json
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

from support.simulated_gpu import building, control

DEVICE = "cuda" if building.CAN_BUILD or torch.cuda.is_available() else "cpu"
HAS_ARITHMETIC = not control.IS_LOADED
_LIBRARY_CALL = re.compile(r"aten::((add|b)?mm|_scaled_dot_product_.*)$")


class Kernel(NamedTuple):
    name: str
    path: tuple
    library_call: float | None
    """The start of the matmul or attention that launched it."""
    milliseconds: float


def synchronize():
    if DEVICE == "cuda":
        torch.cuda.synchronize()


class Recording:
    def __init__(self):
        self.events = []

    def of(self, *categories):
        found = (event for event in self.events if event.get("cat") in categories and event["ph"] == "X")
        return sorted(found, key=lambda event: (event["ts"], -event["dur"]))

    def kernels(self):
        """On a CPU, the library calls stand in for kernels, and each is its own launch."""
        ranges = self.of("user_annotation")
        calls = [event for event in self.of("cpu_op") if _LIBRARY_CALL.match(event["name"])]
        launches = {each["args"].get("correlation"): each for each in self.of("cuda_runtime", "cuda_driver")}
        found = []
        for kernel in self.of("kernel") if DEVICE == "cuda" else calls:
            launch = launches[kernel["args"]["correlation"]] if DEVICE == "cuda" else kernel
            path = tuple(
                each["name"] for each in _around(launch, ranges) if not each["name"].startswith("## ")
            )
            call = next((each["ts"] for each in _around(launch, calls)), None)
            found.append(Kernel(kernel["name"], path, call, kernel["dur"] / 1e3))
        return found


def _around(inner, events):
    """By time alone, as one thread launches at a time."""
    middle = inner["ts"] + inner["dur"] / 2
    return (each for each in events if 0 <= middle - each["ts"] <= each["dur"])


@contextlib.contextmanager
def recording():
    found = Recording()
    synchronize()
    with torch.profiler.profile() as profile:
        yield found
        synchronize()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(str(path := Path(folder, "trace.json")))
        found.events = json.loads(path.read_text())["traceEvents"]
