"""Run a program under Nsight Systems, and print its table of ranges."""

import contextlib
import itertools
import signal
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..machine import ProbeError, run_probe
from ..settings import CAPTURE_RANGE, Steps, read_settings


def call(command: list[str], environment: Mapping[str, str]) -> int:
    """Run ``command`` to its end. The terminal sends it Ctrl-C itself, and it still has a report to make."""
    with subprocess.Popen(command, env=environment) as child:
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        terminate = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        try:
            status = child.wait()
        finally:
            signal.signal(signal.SIGINT, interrupt)
            signal.signal(signal.SIGTERM, terminate)
    return status if status >= 0 else 128 - status


def profile(command: list[str], environment: Mapping[str, str], program: str) -> int:
    from ..timing.processes import rank, with_tag

    stem = Path(program).name.removesuffix(".py").replace("%", "_")  # nsys expands %
    names = (f"{stem}{f'-{number}' * (number > 1)}.nsys-rep" for number in itertools.count(1))
    report = next(path for path in (with_tag(name, "rank", rank()) for name in names) if not path.exists())
    nsys = ["nsys", "profile", "--trace=nvtx,cuda", "--sample=none", "--cpuctxsw=none", f"--output={report}"]
    nsys.append("--cuda-graph-trace=node")  # or a replay would be one block, with no kernels
    if read_settings(environment).steps != Steps():
        nsys += ["--capture-range=nvtx", f"--nvtx-capture={CAPTURE_RANGE}", "--capture-range-end=stop"]
        # By default only registered names start a capture, and without the nvtx package there are none.
        environment = {**environment, "NSYS_NVTX_PROFILER_REGISTER_ONLY": "0"}
    status = call([*nsys, *command], environment)
    print(_range_table(report) if report.exists() else "Nsight Systems wrote no report.", file=sys.stderr)
    return status


def _range_table(report: Path) -> str:
    from ..timing import nsight

    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.sqlite")
        try:
            run_probe(["nsys", "export", "--type=sqlite", f"--output={export}", str(report)], timeout=None)
            with contextlib.closing(sqlite3.connect(export)) as database:
                return nsight.as_text(nsight.read(database), str(report))
        except ProbeError as error:
            return f"nsys export failed on {report}: {error}"
        except sqlite3.Error as error:
            return f"This nsys has other tables ({error}); see `nsys stats {report}`."
