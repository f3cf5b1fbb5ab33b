"""Run the check in processes of its own, where ranges are on and the compile caches start empty."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..records import from_json
from ..settings import FILE_VARIABLES, STEPS, SWITCH, TIMING_VARIABLES
from .result import Result

_TIMEOUT_SECONDS = 900


def run_check() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        left_out = (STEPS, *FILE_VARIABLES.values())
        environment = {name: value for name, value in os.environ.items() if name not in left_out}
        environment |= {SWITCH: "1", TIMING_VARIABLES[0]: "1", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"}
        for ways in ("cold", "warm"):
            yield from _run_child(ways, Path(folder, f"{ways}.json"), environment)


def _run_child(ways: str, results: Path, environment: dict[str, str]) -> Iterator[Result]:
    command = [sys.executable, "-m", f"{__package__}.child", ways, str(results)]
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
        last_words = done.stderr.strip().rpartition("\n")[2]
        problem = done.returncode and f"its process ended with status {done.returncode}: {last_words}"
    except subprocess.TimeoutExpired:
        problem = f"it took more than {_TIMEOUT_SECONDS} seconds"
    for found in json.loads(results.read_bytes()) if results.exists() else ():
        yield from_json(Result, found, "the check's result")
    if problem:
        yield Result(f"the rest, with {ways} caches", "any", "failed", problem)
