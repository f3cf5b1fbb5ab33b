"""Attach to every Python process that a command starts. ``run`` and the script audit both use this."""

import os
from collections.abc import Mapping
from pathlib import Path

_STARTUP = str(Path(__file__).with_name("startup"))
_VARIABLE = "COMPAT_NVTX_JOB_ATTACH"


def attached_by(module: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which Python calls ``module.attach()`` once it has imported torch."""
    path = os.pathsep.join(filter(None, [_STARTUP, environment.get("PYTHONPATH")]))
    return {**environment, "PYTHONPATH": path, _VARIABLE: module}
