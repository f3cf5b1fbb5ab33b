"""Run an audit in a fresh process."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from ..errors import InputError
from ..settings import SWITCH, TIMING_VARIABLES
from .report import Report, report_from_dict
from .request import Request

_STDERR = 2


def audit_in_child(request: Request, timeout: float) -> Report:
    file = (request.factory() or [request.target])[0]
    if (file.endswith(".py") or not request.factory()) and not os.path.isfile(file):
        raise InputError(f"there is no file {file}; give SCRIPT.py, FILE.py:NAME or package.module:NAME")
    # Counting eager ops starts torch's profiler for each call, which would log two lines each time.
    environment = {"KINETO_LOG_LEVEL": "6", **os.environ}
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
        child = subprocess.Popen(command, env=environment, stdout=_STDERR, start_new_session=True)
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"timed out after {timeout:g} seconds; raise --timeout, or stop early with --max-calls"
            ) from None
        finally:
            _end_with_its_workers(child)
        if not result.exists():
            ending = (
                f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"
            )
            raise InputError(f"the audited process crashed or quit early, with {ending}")
        outcome = json.loads(result.read_bytes())
    if "error" in outcome:
        raise InputError(outcome["error"])
    return report_from_dict(outcome)


def _end_with_its_workers(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
    child.wait()
