"""What `--auto` and `--costs` add to a job, and what the facts for `--costs` add to every cold compile.

python benchmarks/costs.py [--rounds 5] [--only PART]

Jobs run on one thread and are measured in CPU time, so that other programs move the figures little.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

PROGRAMS = Path(__file__).with_name("programs")
AUTO, COSTS = ("--auto",), ("--auto", "--costs")
HEAP = 5_000_000


class Done(NamedTuple):
    seconds: float
    """This is the CPU time of the job, the launcher and the process that measures the CPU's peaks."""
    printed: list[float]


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def python(program, *arguments, under=(), **variables):
    """Run one of the programs, plainly or under `compat-nvtx run` with the options in `under`."""
    command = [sys.executable, str(PROGRAMS / program), *map(str, arguments)]
    if under:
        command = [sys.executable, "-m", "compat_nvtx", "run", *under, "--", *command]
    environment = {**os.environ, "ENABLE_NVTX_DECORATOR": "1", "OMP_NUM_THREADS": "1", **variables}
    before = cpu_seconds_of_children()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return Done(cpu_seconds_of_children() - before, list(map(float, done.stdout.split())))


def spread(values):
    """The median, and the extremes."""
    values = sorted(values)
    return f"{statistics.median(values):.2f} ({values[0]:.2f} to {values[-1]:.2f})"


def policy(rounds):
    times = [
        [python("policy.py", under=each).printed[0] for each in ((), AUTO, COSTS)] for _ in range(rounds)
    ]
    for title, column in zip(("plain", "--auto", "--auto --costs"), zip(*times, strict=True), strict=True):
        print(f"a policy's call in us, {title}: {spread(column)}")
    print(f"--auto over plain: {spread(auto / plain for plain, auto, _ in times)}; at most 3")
    print(f"--costs over --auto: {spread(costs / auto for _, auto, costs in times)}; at most 1.25")


def training(rounds):
    with tempfile.TemporaryDirectory() as folder:
        record, page = Path(folder, "t.json"), Path(folder, "t.html")
        files = "--json", str(record), "--html", str(page)
        pairs = [
            [python("distilgpt2.py", under=(*each, *files)).seconds for each in (AUTO, COSTS)]
            for _ in range(rounds)
        ]
        print(f"seconds of a training run: {spread(auto for auto, _ in pairs)}")
        print(f"seconds that --costs adds: {spread(costs - auto for auto, costs in pairs)}; at most 3")
        print(f"its page: {page.stat().st_size / 1e6:.2f} MB; at most 1")
        print(f"its file: {record.stat().st_size / 1e6:.2f} MB; at most 1")


def heap(rounds):
    def added_by_the_heap(under):
        small, large = (python("large_heap.py", objects, under=under) for objects in (0, HEAP))
        return (large.seconds - large.printed[0]) - (small.seconds - small.printed[0])

    # Python itself takes time to collect and free the heap, which the plain runs show.
    pairs = [(added_by_the_heap(()), added_by_the_heap(COSTS)) for _ in range(rounds)]
    print(f"seconds that {HEAP:,} objects add once built, plain: {spread(plain for plain, _ in pairs)}")
    print(f"further seconds under --costs: {spread(costs - plain for plain, costs in pairs)}; at most 2")


def compiling(_):
    with tempfile.TemporaryDirectory() as cache:
        done = python("cold_compile.py", TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
    print(f"a cold compile with the facts, over one without: {done.printed[0]:.3f}; at most 1.02")


def loops(_):
    for turns in (2_000, 20_000, 2_000_000):
        seconds, mebibytes = python("tiny_ops.py", turns).printed
        print(f"measuring a loop of {turns:,} tiny ops: {seconds:.1f} s, {mebibytes:.0f} MiB")


PARTS = {part.__name__: part for part in (policy, training, heap, compiling, loops)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=PARTS, help="run only this part")
    options = parser.parse_args()
    for name in [options.only] if options.only else PARTS:
        PARTS[name](options.rounds)


if __name__ == "__main__":
    main()
