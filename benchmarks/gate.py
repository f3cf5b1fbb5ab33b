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

os.environ["ENABLE_NVTX_DECORATOR"] = "1"

import torch

from compat_nvtx import NVTXRangeDecorator, timing
from compat_nvtx.cli import main as command

STEPS, ROWS, PLANTED = 100, ("embed", "attention", "mlp", "norm", "head"), "mlp"


def record(path, matmuls_in_planted):
    """Each row is four matmuls, so five in one of them are 25% more in a fifth of the step."""
    x = torch.rand(192, 192)
    timing.start()
    for _ in range(STEPS):
        for name in ROWS:
            with NVTXRangeDecorator(name):
                for _ in range(matmuls_in_planted if name == PLANTED else 4):
                    x @ x
        timing.step()
    timing.write_json(path)


def in_a_process(path, matmuls_in_planted):
    process = multiprocessing.get_context("fork").Process(target=record, args=(path, matmuls_in_planted))
    process.start(), process.join()
    return str(path)


def failing_rows(before, after):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = command(["compare", before, after, "--fail-above", "10"])
    return output.getvalue().rpartition("slower: ")[2].strip().split(", ") if status else []


def measure(folder, pairs):
    false_alarms = found = 0
    for pair in range(pairs):
        # The baseline runs in the middle, so that it is next to both of its partners.
        same, before, planted = (
            in_a_process(Path(folder, f"{pair}-{name}.json"), matmuls)
            for name, matmuls in (("same", 4), ("before", 4), ("planted", 5))
        )
        false_alarms += bool(failing_rows(before, same))
        found += PLANTED in failing_rows(before, planted)
    print(f"identical runs that fail: {false_alarms} of {pairs} (at most 2%)")
    print(f"planted changes that fail, and are named: {found} of {pairs} (at least 95%)")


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
