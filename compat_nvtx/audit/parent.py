"""Run an audit in fresh processes, and combine their results."""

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
from typing import Any

from ..settings import SWITCH, TIMING_VARIABLES
from ..util.attaching import attached_by
from ..util.children import ChildError, ChildTimeout, run_child
from ..util.errors import InputError
from .report import Report, merged, report_from_dict
from .request import ENOUGH_CALLS, Request

_CHILD = "compat_nvtx.audit.child"
_SECONDS_BETWEEN_SIGNS = 10


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """Print progress if stderr is a terminal. It prints whole lines, since the model may print there too."""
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
    """Run the requested audit in a subprocess, and return the merged report of all its processes."""
    file = (request.factory() or [request.target])[0]
    if (file.endswith(".py") or not request.factory()) and not os.path.isfile(file):
        raise InputError(f"there is no file {file}; give SCRIPT.py, FILE.py:NAME or package.module:NAME")
    environment = {
        "KINETO_LOG_LEVEL": "6",
        **os.environ,
    }  # Otherwise the logs of a script's own profiler would bury the report.
    if request.implementation:
        environment |= {
            SWITCH: str(int(request.implementation == "live")),
            **dict.fromkeys(TIMING_VARIABLES, "0"),
        }
    if request.factory():
        command = [sys.executable, "-m", _CHILD]
    else:
        command = [sys.executable, "--", request.target, *request.arguments]
        environment = attached_by(_CHILD, environment)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        failure = None
        try:
            # Whatever the model prints goes to stderr, so that stdout holds only the report.
            with _showing_progress():
                run_child(
                    command,
                    timeout=timeout,
                    variables=environment | request.as_variables(folder),
                    is_the_users=True,
                    is_done=Path(folder, ENOUGH_CALLS).exists,
                )
        except ChildTimeout:
            raise InputError(
                f"timed out after {timeout:g} seconds; raise --timeout, or stop early with --max-calls"
            ) from None
        except ChildError as error:
            failure = str(error)
        outcomes = [json.loads(path.read_bytes()) for path in sorted(Path(folder).glob("*.json"))]
    return _report_of(outcomes, request, failure)


def _report_of(outcomes: list[dict[str, Any]], request: Request, failure: str | None) -> Report:
    """Merge the results of the processes, or raise ``InputError`` if the audit could not finish."""
    for outcome in outcomes:
        if "no verdict" in outcome:
            raise InputError(outcome["no verdict"])
    reports = list(map(report_from_dict, outcomes))
    if failure is not None and not any(report.error for report in reports):
        raise InputError(f"the audited process failed, with {failure}")
    if not reports:
        raise InputError("the audited process quit early, or was not seen to import torch")
    return dataclasses.replace(
        merged(reports), max_recompiles=request.max_recompiles, breaks_only=request.breaks_only
    )
