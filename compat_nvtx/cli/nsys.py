"""Run a program under Nsight Systems, and print its table of ranges."""

import contextlib
import itertools
import tempfile
from pathlib import Path

from ..profiler.launcher.processes import rank_from_launcher, with_tag
from ..profiler.report import text
from ..profiler.report.document import Document
from ..settings import CAPTURE_RANGE, Steps, read_settings
from ..util.children import ChildError, run_child


def new_report(program: str) -> Path:
    stem = Path(program).name.removesuffix(".py").replace("%", "_")  # nsys expands %
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    paths = (with_tag(f"{each}.nsys-rep", "rank", rank_from_launcher()) for each in stems)
    return next(path for path in paths if not path.exists())


def prefix(report: Path, environment: dict[str, str]) -> list[str]:
    """What goes before the command. It adds to ``environment``."""
    nsys = ["nsys", "profile", "--trace=nvtx,cuda", "--sample=none", "--cpuctxsw=none", f"--output={report}"]
    nsys.append("--cuda-graph-trace=node")  # or a replay would be one block, with no kernels
    if read_settings(environment).steps != Steps():
        nsys += ["--capture-range=nvtx", f"--nvtx-capture={CAPTURE_RANGE}", "--capture-range-end=stop"]
        # By default only registered names start a capture, and without the nvtx package there are none.
        environment["NSYS_NVTX_PROFILER_REGISTER_ONLY"] = "0"
    return nsys


def range_table(report: Path) -> str:
    import sqlite3

    from ..profiler.report import nsight, nsight_view

    if not report.exists():
        return "Nsight Systems wrote no report."
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.sqlite")
        try:
            run_child(["nsys", "export", "--type=sqlite", f"--output={export}", str(report)], timeout=None)
            with contextlib.closing(sqlite3.connect(export)) as database:
                return text.render(Document([nsight_view.nsight_view(nsight.read(database), str(report))]))
        except ChildError as error:
            return f"nsys export failed on {report}: {error}"
        except sqlite3.Error as error:
            return f"This nsys has other tables ({error}); see `nsys stats {report}`."
