"""How often `compat-nvtx compare --fail-above 10` is wrong, beside a busy process.

python benchmarks/gate.py [--pairs 100] [--only JOB] [--one-core | --alone] [--keep FOLDER]
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ["ENABLE_NVTX_DECORATOR"] = "1"

import torch

from compat_nvtx import NVTXRangeDecorator, timing
from compat_nvtx.cli import main as command
from compat_nvtx.kinds import WHOLE_STEP
from compat_nvtx.profiler.live.auto import watchers
from compat_nvtx.profiler.report.changes import Change, Reading
from compat_nvtx.profiler.report.like_steps import LikeSteps

STEPS, ROWS, PLANTED = 100, ("embed", "attention", "mlp", "norm", "head"), "mlp"
WIDTH, MATMULS = 192, 4
MEDIAN_LENGTH, SIGMA = 64, 0.8
GAINS = {
    "every step": lambda step, row: row == PLANTED,
    "every second step": lambda step, row: 2 * (row == PLANTED and step % 2),
    "every twentieth step": lambda step, row: 100 * (row == PLANTED and step % 20 == 19),
    "every range": lambda step, row: 1,
}
"""The matmuls that a row gains. The first two add a quarter to one row, the others a quarter to the run."""
FALSE_ALARMS = ("identical", "other batches")
JOBS = {
    "fixed": ("identical", "every step", "every second step", "every twentieth step"),
    "log-normal": (*FALSE_ALARMS, "every step", "every range"),
    "log-normal-auto": (*FALSE_ALARMS, "every step", "every range"),
}
"""Each job's changes. Under `--auto` the rows are a model's layers, and the step log has the batch sizes."""


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(WIDTH, WIDTH), requires_grad=False)

    def forward(self, batch, matmuls):
        for _ in range(matmuls):
            batch @ self.weight


class Model(torch.nn.ModuleDict):
    def forward(self, batch, matmuls):
        for row, layer in self.items():
            layer(batch, matmuls[row])


def lengths_of(job, seed):
    if job == "fixed":
        return [WIDTH] * STEPS
    generator = random.Random(seed)
    return [2 + round(MEDIAN_LENGTH * generator.lognormvariate(0, SIGMA)) for _ in range(STEPS)]


def record(path, job, change, pair):
    """Each row is four matmuls, plus what the change adds."""
    lengths = lengths_of(job, f"other {pair}" if change == "other batches" else pair)
    data, model = torch.rand(max(lengths), WIDTH), Model({row: Layer() for row in ROWS})
    gain, is_auto = GAINS.get(change, lambda step, row: 0), job.endswith("auto")
    timing.start()
    if is_auto:
        watchers.activate()
    for step, length in enumerate(lengths):
        batch, matmuls = data[:length], {row: MATMULS + gain(step, row) for row in ROWS}
        if is_auto:
            model(batch, matmuls)
            continue
        for row, layer in model.items():
            with NVTXRangeDecorator(row):
                layer(batch, matmuls[row])
        timing.step()
    timing.write_json(path)


def in_a_process(folder, job, change, pair):
    path = Path(folder, f"{job}-{pair}-{change}.json")
    if not path.exists():
        process = multiprocessing.get_context("fork").Process(target=record, args=(path, job, change, pair))
        process.start(), process.join()
    return str(path)


def failing_rows(before, after):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = command(["compare", before, after, "--fail-above", "10"])
    return output.getvalue().rpartition("slower: ")[2].strip().split(", ") if status else []


def fails(run, change):
    """Any failure is a false alarm. A rise counts as found only if the gate names the right row."""
    rows = {row.rpartition("/")[2] for row in failing_rows(run["before"], run[change])}
    if change in FALSE_ALARMS:
        return bool(rows)
    return not rows.isdisjoint((*ROWS, "model", WHOLE_STEP) if change == "every range" else [PLANTED])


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
    "without like steps": lambda: mock.patch.object(LikeSteps, "_paired", return_value=None),
}


def measure(folder, job, pairs):
    changes = JOBS[job]
    # The baseline runs in the middle, so that it is close to its partners.
    order = (*changes[:2], "before", *changes[2:])
    runs = [{each: in_a_process(folder, job, each, pair) for each in order} for pair in range(pairs)]
    print(f"\n| {job} | {' | '.join(changes)} |")
    for title, rules in RULES.items():
        with rules():
            counts = [sum(fails(run, change) for run in runs) for change in changes]
        print(f"| {title} | {' | '.join(map(str, counts))} |", flush=True)


@contextlib.contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield
        finally:
            busy.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--only", choices=JOBS, help="run only this job")
    company = parser.add_mutually_exclusive_group()
    company.add_argument(
        "--one-core", action="store_true", help="make the job share a core with the busy process"
    )
    company.add_argument("--alone", action="store_true", help="start no busy process")
    parser.add_argument(
        "--keep", metavar="FOLDER", help="keep the timing files there, and reuse those it has"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.one_core:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(f"Of {options.pairs} pairs, those that fail. Targets: 2% with no rise, 95% with one in every step.")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.nullcontext() if options.alone else busy_process(),
    ):
        for job in [options.only] if options.only else JOBS:
            measure(options.keep or folder, job, options.pairs)


if __name__ == "__main__":
    main()
