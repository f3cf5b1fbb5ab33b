"""How often `compat-nvtx compare --fail-above 10` is wrong, beside a busy process.

python benchmarks/gate.py [--pairs 100] [--one-core] [--keep FOLDER]
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ["ENABLE_NVTX_DECORATOR"] = "1"

import torch

from compat_nvtx import NVTXRangeDecorator, timing
from compat_nvtx.cli import main as command
from compat_nvtx.profiler.report import comparison
from compat_nvtx.profiler.report.changes import Change, Reading
from compat_nvtx.profiler.report.estimates import Slowness

STEPS, ROWS, PLANTED = 100, ("embed", "attention", "mlp", "norm", "head"), "mlp"
CHANGES = {
    "every step": lambda step: 1,
    "every second step": lambda step: 2 if step % 2 else 0,
    "every twentieth step": lambda step: 100 if step % 20 == 19 else 0,
}
"""The matmuls that a step gains. The first two add a quarter to their row, the last a quarter to the run."""


def record(path, change):
    """Each row is four matmuls, and one of them gets more."""
    x = torch.rand(192, 192)
    timing.start()
    for step in range(STEPS):
        more = CHANGES[change](step) if change in CHANGES else 0
        for name in ROWS:
            with NVTXRangeDecorator(name):
                for _ in range(4 + more if name == PLANTED else 4):
                    x @ x
        timing.step()
    timing.write_json(path)


def in_a_process(path, change):
    process = multiprocessing.get_context("fork").Process(target=record, args=(path, change))
    process.start(), process.join()
    return str(path)


def failing_rows(before, after):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = command(["compare", before, after, "--fail-above", "10"])
    return output.getvalue().rpartition("slower: ")[2].strip().split(", ") if status else []


def without_statistic(name):
    readings = Change.readings.fget

    def blinded(change):
        found = readings(change)
        before = getattr(found, name).before
        return found._replace(**{name: Reading(before, before)})

    return mock.patch.object(Change, "readings", property(blinded))


RULES = {
    "all rules": contextlib.nullcontext,
    "without the trimmed mean": lambda: without_statistic("mean"),
    "without the lower quartile": lambda: without_statistic("quartile"),
    "without the rule for rare work": lambda: without_statistic("recurring"),
    "without the machine's pace": lambda: mock.patch.object(comparison, "_slowness", lambda *_: Slowness()),
}


def measure(folder, pairs):
    # The baseline runs second, so that it is close to its partners.
    changes = ("same", "before", *CHANGES)
    runs = [
        {each: in_a_process(Path(folder, f"{pair}-{each}.json"), each) for each in changes}
        for pair in range(pairs)
    ]
    print(f"Of {pairs} pairs, those that fail. The targets: 2% of identical ones, 95% for every step.")
    print(f"| rules | identical | {' | '.join(CHANGES)} |")
    for title, rules in RULES.items():
        with rules():
            counts = [sum(bool(failing_rows(run["before"], run["same"])) for run in runs)]
            for change in CHANGES:
                counts.append(sum(PLANTED in failing_rows(run["before"], run[change]) for run in runs))
        print(f"| {title} | {' | '.join(map(str, counts))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument(
        "--one-core", action="store_true", help="make the job share a core with the busy process"
    )
    parser.add_argument("--keep", metavar="FOLDER", help="keep the timing files there")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.one_core:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy,
    ):
        try:
            measure(options.keep or folder, options.pairs)
        finally:
            busy.kill()


if __name__ == "__main__":
    main()
