"""Run an audit in a fresh process."""

import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path

from ..children import ChildError, ChildTimeout, run_child
from ..errors import InputError
from ..settings import SWITCH, TIMING_VARIABLES
from .report import Report, report_from_dict
from .request import Request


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
        ending = "exit status 0"
        try:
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
