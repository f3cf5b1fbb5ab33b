"""The choice of implementation, made once, at import."""

from typing import Final

from ..diagnostics import warn_once
from ..environment import detect_environment
from ..selection import choose
from ..settings import SETTINGS

ENVIRONMENT: Final = detect_environment()
CHOICE: Final = choose(ENVIRONMENT, SETTINGS)
IMPLEMENTATION: Final = CHOICE.implementation

for _problem in SETTINGS.problems:
    warn_once(_problem, _problem)
