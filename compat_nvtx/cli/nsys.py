"""Run a program under Nsight Systems, and show what that has recorded."""

import itertools
import sys
from collections.abc import Mapping
from pathlib import Path

from ..profiler.launcher.processes import rank_from_launcher, with_tag
from ..profiler.record.storing import save_json
from ..profiler.report import page, text
from ..profiler.report.document import Options
from ..profiler.report.overview import document_of
from ..profiler.timeline.opening import read_record
from ..settings import CAPTURE_RANGE, Steps, read_settings
from ..util.errors import InputError
from ..util.files import write_atomically
from ..util.tables import show


def new_report(program: str) -> Path:
    """Return a path for Nsight's report, named after the program, that does not exist yet."""
    stem = Path(program).name.removesuffix(".py").replace("%", "_")  # nsys expands %
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    paths = (with_tag(f"{each}.nsys-rep", "rank", rank_from_launcher()) for each in stems)
    return next(path for path in paths if not path.exists())


def prefix(report: Path, environment: dict[str, str]) -> list[str]:
    """Return the ``nsys`` arguments that go before the command, and add what they need to ``environment``."""
    nsys = ["nsys", "profile", "--trace=nvtx,cuda", "--sample=none", "--cpuctxsw=none", f"--output={report}"]
    nsys.append("--cuda-graph-trace=node")  # or a replay would be one block, with no kernels
    if read_settings(environment).steps != Steps():
        nsys += ["--capture-range=nvtx", f"--nvtx-capture={CAPTURE_RANGE}", "--capture-range-end=stop"]
        # By default only registered names start a capture, and without the nvtx package there are none.
        environment["NSYS_NVTX_PROFILER_REGISTER_ONLY"] = "0"
    return nsys


def report_on(report: Path, files: Mapping[str, str]) -> bool:
    """Print a report of Nsight's file, and write the JSON and HTML files that ``files`` asks for.

    Return False if a requested file could not be written.
    """
    try:
        if not report.exists():
            raise InputError("Nsight Systems wrote no report")
        record = read_record(report)
        show(text.render(document_of(record, Options(), f"by Nsight Systems, in {report}")), sys.stderr)
        if "json" in files:
            save_json(with_tag(files["json"], "rank", rank_from_launcher()), record)
        if "html" in files:
            html = page.render(document_of(record, Options(has_details=True)))
            write_atomically(with_tag(files["html"], "rank", rank_from_launcher()), html)
    except (InputError, OSError) as error:
        show(f"compat-nvtx: {error}", sys.stderr)
        return not files
    return True
