"""Run an audit in a fresh process."""

import contextlib
import dataclasses
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from ..children import ChildError, ChildTimeout, run_child
from ..errors import InputError
from ..settings import SWITCH, TIMING_VARIABLES
from .report import Report, report_from_dict
from .request import Request

_SECONDS_BETWEEN_SIGNS = 10


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """In whole lines, since the model prints to the same terminal."""
    is_done, began = threading.Event(), time.monotonic()

    def show() -> None:
        print("compat-nvtx audit: compiling and running the model", file=sys.stderr)
        while not is_done.wait(_SECONDS_BETWEEN_SIGNS):
            print(
                f"compat-nvtx audit: still at work, after {time.monotonic() - began:.0f} s", file=sys.stderr
            )

    if sys.stderr is not None and sys.stderr.isatty():
        threading.Thread(target=show, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()


def audit_in_child(request: Request, timeout: float) -> Report:
    file = (request.factory() or [request.target])[0]
    if (file.endswith(".py") or not request.factory()) and not os.path.isfile(file):
        raise InputError(f"there is no file {file}; give SCRIPT.py, FILE.py:NAME or package.module:NAME")
    environment = {
        "KINETO_LOG_LEVEL": "6",
        **os.environ,
    }  # or a profiler of the script's would bury the report
    if request.implementation:
        environment |= {
            SWITCH: str(int(request.implementation == "live")),
            **dict.fromkeys(TIMING_VARIABLES, "0"),
        }
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [
            sys.executable,
            "-m",
            "compat_nvtx.audit.child",
            json.dumps(dataclasses.asdict(request)),
            str(result),
        ]
        # Whatever the model prints goes to stderr, so that stdout holds only the report.
        ending = "exit status 0"
        try:
            with _showing_progress():
                run_child(command, timeout=timeout, variables=environment, is_the_users=True)
        except ChildTimeout:
            raise InputError(
                f"timed out after {timeout:g} seconds; raise --timeout, or stop early with --max-calls"
            ) from None
        except ChildError as error:
            ending = str(error)
        if not result.exists():
            raise InputError(f"the audited process crashed or quit early, with {ending}")
        outcome = json.loads(result.read_bytes())
    if "error" in outcome:
        raise InputError(outcome["error"])
    return report_from_dict(outcome)
