"""What the environment variables say."""

from collections.abc import Mapping
from typing import NamedTuple

SWITCH = "ENABLE_NVTX_DECORATOR"
TIMING_VARIABLES = ("COMPAT_NVTX_TIMING", "TIME_BENCH")

_ON = ("1", "true", "on", "yes", "y", "t", "enable", "enabled")
_OFF = ("", "0", "false", "off", "no", "n", "f", "disable", "disabled")


class Settings(NamedTuple):
    enabled: bool
    problems: tuple[str, ...] = ()


def read_settings(variables: Mapping[str, str]) -> Settings:
    typed = variables.get(SWITCH, "")
    word = typed.strip(" \t\r\n\"'").lower()
    if word in _ON or word in _OFF:
        return Settings(enabled=word in _ON)
    problem = f"{SWITCH}={typed!r} is not understood, so ranges are off; use 1, true, on or yes for on"
    return Settings(enabled=False, problems=(problem,))
