"""Parse the environment variables that configure the library."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

SWITCH = "ENABLE_NVTX_DECORATOR"
TIMING_VARIABLES = ("COMPAT_NVTX_TIMING", "TIME_BENCH")
STEPS = "COMPAT_NVTX_STEPS"
FILE_VARIABLES = {"json": "COMPAT_NVTX_JSON", "csv": "COMPAT_NVTX_CSV", "trace": "COMPAT_NVTX_TRACE"}
TIME_GRAPHS = "COMPAT_NVTX_TIME_GRAPHS"
EVENTS = "COMPAT_NVTX_EVENTS"
BACKWARD = "COMPAT_NVTX_BACKWARD"
JOB, JOB_FLAGS, JOB_BEGAN = "COMPAT_NVTX_JOB", "COMPAT_NVTX_JOB_FLAGS", "COMPAT_NVTX_JOB_BEGAN"
JOB_PEAKS = "COMPAT_NVTX_JOB_PEAKS"
"""``run`` passes these to its processes: the job folder, its options, its start time and hardware peaks."""
PER_STEP = 2
CAPTURE_RANGE = "compat_nvtx_steps"
"""This is the name of the NVTX range that surrounds the selected steps."""

_ON = ("1", "true", "on", "yes", "y", "t", "enable", "enabled")
_OFF = ("", "0", "false", "off", "no", "n", "f", "disable", "disabled")


class Steps(NamedTuple):
    """A window of steps. As in a slice, steps count from 0 and ``stop`` is excluded."""

    start: int = 0
    stop: int | None = None

    def holds(self, step: int) -> bool:
        return self.start <= step and (self.stop is None or step < self.stop)

    def __str__(self) -> str:
        return f"{self.start}:{self.stop or ''}"


class Settings(NamedTuple):
    """The parsed environment variables.

    ``SETTINGS`` holds the values read at import, and the whole package consults it. ``timing`` is 0 (off), 1
    (on) or ``PER_STEP``. ``problems`` holds a warning message for each value that could not be parsed.
    """

    enabled: bool
    timing: int = 0
    steps: Steps = Steps()
    problems: tuple[str, ...] = ()
    time_graphs: bool = False
    backward: bool = True
    events: bool = True


def _word(typed: str) -> str:
    return typed.strip(" \t\r\n\"'").lower()


def parse_steps(typed: str) -> Steps:
    """Parse ``START:STOP``. Raise ``ValueError`` if it is malformed or selects no step."""
    match = re.fullmatch(r"([0-9]{0,18})\s*:\s*([0-9]{0,18})", _word(typed))
    if not match:
        raise ValueError(f"{typed!r} is not START:STOP, such as 10:12, 5: or :100")
    steps = Steps(int(match[1] or 0), int(match[2]) if match[2] else None)
    if not steps.holds(steps.start):
        raise ValueError(f"{typed!r} holds no step; 10:12 means steps 10 and 11")
    return steps


def read_settings(variables: Mapping[str, str]) -> Settings:
    """Parse the variables. An invalid value is listed in ``problems`` instead of raising an error."""
    problems = []
    switch = _word(variables.get(SWITCH, ""))
    if switch not in _ON + _OFF:
        problems.append(
            f"{SWITCH}={variables[SWITCH]!r} is not understood, so ranges are off;"
            " use 1, true, on or yes for on"
        )
    name = next((name for name in TIMING_VARIABLES if _word(variables.get(name, ""))), TIMING_VARIABLES[0])
    word = _word(variables.get(name, ""))
    timing = PER_STEP if word == str(PER_STEP) else int(word in _ON)
    if not timing and word not in _OFF:
        problems.append(
            f"{name}={variables[name]!r} is not understood, so timing is off; use 1, or 2 for per step"
        )
    steps = Steps()
    if timing and _word(variables.get(STEPS, "")):
        try:
            steps = parse_steps(variables[STEPS])
        except ValueError as error:
            problems.append(f"{STEPS} is ignored: {error}")

    def is_on(name: str, default: bool) -> bool:
        word = _word(variables.get(name, ""))
        if word not in _ON + _OFF:
            problems.append(f"{name}={variables[name]!r} is not understood, so it is ignored; use 1 or 0")
        return word in _ON or (default and (not word or word not in _OFF))

    flags = is_on(TIME_GRAPHS, False), is_on(BACKWARD, True), is_on(EVENTS, True)
    return Settings(switch in _ON, timing, steps, tuple(problems), *flags)


SETTINGS = read_settings(os.environ)
