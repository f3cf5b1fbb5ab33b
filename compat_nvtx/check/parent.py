"""Run the check in subprocesses, where ranges are on and the compile caches start empty."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..settings import FILE_VARIABLES, STEPS, SWITCH, TIMING_VARIABLES
from ..util.children import ChildError, run_child
from ..util.typed_json import from_json
from .result import Result

_TIMEOUT_SECONDS = 900


def run_check() -> Iterator[Result]:
    """Yield the results of a process with cold caches, and then of one that reuses those caches."""
    with tempfile.TemporaryDirectory() as folder:
        left_out = (STEPS, *FILE_VARIABLES.values())
        environment = {name: value for name, value in os.environ.items() if name not in left_out}
        environment |= {SWITCH: "1", TIMING_VARIABLES[0]: "1", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"}
        for ways in ("cold", "warm"):
            yield from _run_child(ways, Path(folder, f"{ways}.json"), environment)


def _run_child(ways: str, results: Path, environment: dict[str, str]) -> Iterator[Result]:
    """Yield the results of one subprocess, followed by a failed result if it crashed or timed out."""
    command = [sys.executable, "-m", f"{__package__}.child", ways, str(results)]
    problem = None
    try:
        run_child(command, timeout=_TIMEOUT_SECONDS, variables=environment)
    except ChildError as error:
        problem = f"its process failed: {error}"
    if results.exists():
        for found in json.loads(results.read_bytes()):
            yield from_json(Result, found, "the check's result")
    if problem:
        yield Result(f"the rest, with {ways} caches", "any", "failed", problem)
