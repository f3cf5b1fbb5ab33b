"""Select the range implementation once, at import, and warn about invalid settings."""

from typing import Final

from ..environment import detect_environment
from ..selection import choose
from ..settings import SETTINGS
from ..util.diagnostics import warn_once

ENVIRONMENT: Final = detect_environment()
CHOICE: Final = choose(ENVIRONMENT, SETTINGS)
IMPLEMENTATION: Final = CHOICE.implementation

for _problem in SETTINGS.problems:
    warn_once(_problem, _problem)
