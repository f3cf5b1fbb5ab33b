"""Run a program under Nsight Systems, and print its table of ranges."""

import csv
import itertools
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..machine import ProbeError, run_probe
from ..settings import CAPTURE_RANGE, Steps, read_settings
from ..tables import duration, table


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
    if read_settings(environment).steps != Steps():
        nsys += ["--capture-range=nvtx", f"--nvtx-capture={CAPTURE_RANGE}", "--capture-range-end=stop"]
        # torch does not register its strings, and by default only registered ones start a capture.
        environment = {**environment, "NSYS_NVTX_PROFILER_REGISTER_ONLY": "0"}
    status = call([*nsys, *command], environment)
    print(_range_table(report) if report.exists() else "Nsight Systems wrote no report.", file=sys.stderr)
    return status


def _range_table(report: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        options = [
            "--report=nvtx_sum",
            "--format=csv",
            f"--output={folder}/ranges",
            f"--sqlite={folder}/export.sqlite",
        ]
        try:
            run_probe(["nsys", "stats", *options, str(report)], timeout=None)
        except ProbeError as error:
            return f"nsys stats failed on {report}: {error}"
        rows = []
        for path in Path(folder).glob("ranges*.csv"):
            with path.open(newline="", encoding="utf-8", errors="replace") as file:
                rows = [
                    row
                    for row in csv.DictReader(file)
                    if row.get("Range", "").removeprefix(":") != CAPTURE_RANGE
                ]
    if not rows:
        return f"Nsight Systems recorded no range in {report}."
    try:
        columns = ("Total Time (ns)", "Avg (ns)", "Med (ns)", "Min (ns)", "Max (ns)")
        cells = [
            [
                row["Range"].removeprefix(":"),
                row["Instances"],
                *(duration(float(row[name]) / 1e9) for name in columns),
            ]
            for row in rows
        ]
    except (KeyError, TypeError, ValueError):
        return f"This nsys has another table; see `nsys stats --report nvtx_sum {report}`."
    header = ["range", "instances", "total", "mean", "median", "min", "max"]
    return f"Nsight Systems, {report}, clock: CPU\n{table(header, cells, '<>>>>>>')}"
