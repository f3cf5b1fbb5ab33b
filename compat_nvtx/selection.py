"""Choose the range implementation for the installed versions and the settings."""

import os
from typing import Literal, NamedTuple

from .environment import Environment, parse_release
from .settings import SETTINGS, SWITCH, TIMING_VARIABLES, Settings, read_settings
from .util.diagnostics import warn_once

Implementation = Literal["live", "class", "generator"]
_BEFORE = "before compat_nvtx is first imported, best where the program is started"
RANGES_ARE_OFF = f"nothing is timed, because ranges are off; set {SWITCH}=1 {_BEFORE}"
"""``warn_if_switched_late`` uses this as its topic too, so that only one of the two warnings is shown."""
_LIVE = bool(SETTINGS.enabled or SETTINGS.timing)


class Choice(NamedTuple):
    """The selected implementation and a human-readable reason for it."""

    implementation: Implementation
    reason: str


def choose(environment: Environment, settings: Settings) -> Choice:
    """Select real ranges if ranges or timing are on, and otherwise the no-op that suits the versions."""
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


def warn_if_switched_late() -> None:
    """Warn if ranges or timing were enabled only after the package was imported.

    This runs when compiling, when annotating a model and at exit. Ranges never call it, so they stay cheap.
    """
    now = read_settings(os.environ)
    if not _LIVE and (now.enabled or now.timing):
        name = SWITCH if now.enabled else next(each for each in TIMING_VARIABLES if os.environ.get(each))
        warn_once(
            RANGES_ARE_OFF, f"{name} was set too late, so ranges are off in this process; set it {_BEFORE}"
        )
