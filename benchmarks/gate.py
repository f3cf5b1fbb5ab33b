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
from compat_nvtx.report import comparison
from compat_nvtx.report.changes import Change, Reading
from compat_nvtx.report.estimates import Slowness

STEPS, ROWS, PLANTED = 100, ("embed", "attention", "mlp", "norm", "head"), "mlp"


def record(path, change):
    """Each row is four matmuls. A "planted" fifth is 25% more. "rare" work adds a quarter to the run."""
    x = torch.rand(192, 192)
    timing.start()
    for step in range(STEPS):
        more = {"planted": 1, "rare": 100 if step % 20 == 19 else 0}.get(change, 0)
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


def without_statistic(number):
    readings = Change.readings.fget

    def blinded(change):
        found = readings(change)
        found[number] = Reading(found[number].before, found[number].before)
        return found

    return mock.patch.object(Change, "readings", property(blinded))


RULES = {
    "all rules": contextlib.nullcontext,
    "without the trimmed mean": lambda: without_statistic(0),
    "without the lower quartile": lambda: without_statistic(1),
    "without the rule for rare work": lambda: without_statistic(2),
    "without the machine's pace": lambda: mock.patch.object(comparison, "_slowness", lambda *_: Slowness()),
}


def measure(folder, pairs):
    # The baseline runs in the middle, so that it is close to its partners.
    changes = ("same", "before", "planted", "rare")
    runs = [
        {each: in_a_process(Path(folder, f"{pair}-{each}.json"), each) for each in changes}
        for pair in range(pairs)
    ]
    print(f"Of {pairs} pairs: identical ones that fail (at most 2%); planted (at least 95%) and rare ones")
    for title, rules in RULES.items():
        with rules():
            false_alarms = sum(bool(failing_rows(run["before"], run["same"])) for run in runs)
            planted = sum(PLANTED in failing_rows(run["before"], run["planted"]) for run in runs)
            rare = sum(PLANTED in failing_rows(run["before"], run["rare"]) for run in runs)
        print(f"| {title} | {false_alarms} | {planted} | {rare} |")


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
