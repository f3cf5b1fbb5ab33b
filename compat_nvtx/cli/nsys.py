"""Run a program under Nsight Systems, and print its table of ranges."""

import contextlib
import itertools
import sqlite3
import tempfile
from pathlib import Path

from ..machine import ProbeError, run_probe
from ..settings import CAPTURE_RANGE, Steps, read_settings


def under_nsys(environment: dict[str, str], program: str) -> tuple[list[str], Path]:
    """What goes before the command, and the report that it will write. It adds to ``environment``."""
    from ..timing.processes import rank, with_tag

    stem = Path(program).name.removesuffix(".py").replace("%", "_")  # nsys expands %
    names = (f"{stem}{f'-{number}' * (number > 1)}.nsys-rep" for number in itertools.count(1))
    report = next(path for path in (with_tag(name, "rank", rank()) for name in names) if not path.exists())
    nsys = ["nsys", "profile", "--trace=nvtx,cuda", "--sample=none", "--cpuctxsw=none", f"--output={report}"]
    nsys.append("--cuda-graph-trace=node")  # or a replay would be one block, with no kernels
    if read_settings(environment).steps != Steps():
        nsys += ["--capture-range=nvtx", f"--nvtx-capture={CAPTURE_RANGE}", "--capture-range-end=stop"]
        # By default only registered names start a capture, and without the nvtx package there are none.
        environment["NSYS_NVTX_PROFILER_REGISTER_ONLY"] = "0"
    return nsys, report


def range_table(report: Path) -> str:
    from ..timing import nsight

    if not report.exists():
        return "Nsight Systems wrote no report."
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
