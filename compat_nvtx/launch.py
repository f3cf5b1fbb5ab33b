"""Run a user's program in this process, as Python itself would."""

import os
import runpy
import sys
from collections.abc import Sequence


def run_script(path: str, arguments: Sequence[str]) -> None:
    sys.argv = [path, *arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    runpy.run_path(os.path.abspath(path), run_name="__main__")
