"""Which implementation an environment gets, and why."""

from typing import Literal, NamedTuple

from .environment import Environment, parse_release
from .settings import SWITCH, Settings

Implementation = Literal["live", "class", "generator"]


class Choice(NamedTuple):
    implementation: Implementation
    reason: str


def choose(environment: Environment, settings: Settings) -> Choice:
    if settings.enabled:
        return Choice("live", f"{SWITCH} is on")
    if settings.timing:
        return Choice("live", "timing is on")
    off = f"{SWITCH} is off"
    tensorrt = "Torch-TensorRT is absent"
    if environment.torch_tensorrt is not None:
        release = parse_release(environment.torch_tensorrt)
        if release is None:
            return Choice("class", f"{off} and the version of Torch-TensorRT is unreadable")
        if release < (2, 9):
            return Choice("class", f"{off} and Torch-TensorRT {environment.torch_tensorrt} is below 2.9")
        tensorrt = f"Torch-TensorRT {environment.torch_tensorrt} is 2.9 or newer"
    release = parse_release(environment.torch)
    if release is None:
        return Choice("class", f"{off} and the version of torch is unreadable")
    if release < (2, 7):
        return Choice("class", f"{off} and torch {environment.torch} is below 2.7")
    return Choice("generator", f"{off}, {tensorrt} and torch {environment.torch} is 2.7 or newer")
