"""The warning for someone who asks for ranges after the import has chosen."""

import os

from .diagnostics import warn_once
from .settings import SETTINGS, SWITCH, TIMING_VARIABLES, read_settings

_BEFORE = "before compat_nvtx is first imported, best where the program is started"
RANGES_ARE_OFF = f"nothing is timed, because ranges are off; set {SWITCH}=1 {_BEFORE}"
"""Also the topic of the other warning, as one of them is enough."""
_LIVE = bool(SETTINGS.enabled or SETTINGS.timing)


def warn_if_switched_late() -> None:
    """No range calls this, so an empty one costs no more. Compiling, annotating models and exiting do."""
    now = read_settings(os.environ)
    if not _LIVE and (now.enabled or now.timing):
        name = SWITCH if now.enabled else next(each for each in TIMING_VARIABLES if os.environ.get(each))
        warn_once(
            RANGES_ARE_OFF, f"{name} was set too late, so ranges are off in this process; set it {_BEFORE}"
        )
