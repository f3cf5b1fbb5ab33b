"""Run every benchmark, with the peers interleaved, and check the targets.

pip install '.[benchmarks]' && python benchmarks/run.py
"""

import argparse
import contextlib
import dataclasses
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# So that it runs from a checkout in which nothing is installed.
CHECKOUT = str(Path(__file__).resolve().parents[1])
sys.path.insert(1, CHECKOUT)

import report
import torch
from models import CHAIN, DEVICE_VARIABLE, GPT, NARROW
from peers import CLASS, GENERATOR, MODULES, NONE, OURS, peers

from compat_nvtx import bench
from compat_nvtx.bench.circumstances import describe_session, now
from compat_nvtx.bench.results import from_samples
from compat_nvtx.settings import FILE_VARIABLES, STEPS, SWITCH, TIMING_VARIABLES

MODES = {"off": {}, "timing": {TIMING_VARIABLES[0]: "1"}} | {
    mode: {SWITCH: "1"} for mode in ("on", "ready", "nsys", "profiler")
}
_UNSET = (SWITCH, STEPS, *TIMING_VARIABLES, *FILE_VARIABLES.values(), "PYTHONDONTWRITEBYTECODE")
SECONDS_ON_A_GPU = 540
"""A borrowed GPU is often cut off after ten minutes."""
_deadline = None
_IMPORTS = """
import time
marks = [time.perf_counter()]
for name in ("torch", "compat_nvtx"):
    __import__(name)
    marks.append(time.perf_counter())
print(marks[1] - marks[0], marks[2] - marks[1])
"""
_VISIBLE = """
WITH ranges AS (
    SELECT COALESCE(text, value) AS name, start, end FROM NVTX_EVENTS LEFT JOIN StringIds ON textId = id
), calls AS MATERIALIZED (SELECT * FROM ranges WHERE name LIKE 'visible: %')
SELECT substr(calls.name, 10), COUNT(ranges.name) FROM calls LEFT JOIN ranges
ON ranges.start BETWEEN calls.start AND calls.end AND ranges.name != calls.name
AND (ranges.name IN ('block', 'attention', 'mlp') OR calls.name LIKE '%--pytorch%')
GROUP BY calls.name
"""


def execute(command, mode, **variables):
    environment = (
        {name: value for name, value in os.environ.items() if name not in _UNSET} | MODES[mode] | variables
    )
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (CHECKOUT, environment.get("PYTHONPATH"))))
    seconds = None if _deadline is None else _deadline - time.monotonic()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=seconds)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-4000:]}")
    return done.stdout


def run_case(mode, case, rounds, *arguments, cold=False):
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [
            sys.executable,
            Path(__file__).with_name("cases.py"),
            result,
            case,
            str(rounds),
            *arguments,
        ]
        nsys = ["nsys", "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-o", f"{folder}/run"]
        export = ["--export=sqlite"] * (case in ("steps", "traced_by_nsys"))
        nsys += ["--pytorch=functions-trace"] * (case == "traced_by_nsys")
        variables = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"} if cold else {}
        execute(
            (nsys + export) * (mode == "nsys") + command, mode, TORCHINDUCTOR_COMPILE_THREADS="1", **variables
        )
        found = json.loads(result.read_text())
        if mode == "nsys" and export:
            with contextlib.closing(sqlite3.connect(f"{folder}/run.sqlite")) as database:
                found["ranges visible"] = {name: [count] for name, count in database.execute(_VISIBLE)}
        return found


def imports(mode, rounds):
    times = [
        list(map(float, execute([sys.executable, "-c", _IMPORTS], mode).split())) for _ in range(rounds + 1)
    ]
    return {"import": dict(zip(("torch", "compat_nvtx"), zip(*times[1:], strict=True), strict=True))}


def jobs(quick):
    """Group, subject, mode, and a function of the mode."""

    def rounds(count):
        return 2 if quick else count

    def case(*arguments, **options):
        return lambda mode: run_case(mode, *arguments, **options)

    profiled = "nsys" if shutil.which("nsys") else "on"
    for mode in dict.fromkeys(("off", "on", profiled, "timing")):
        yield "ranges", "", mode, case("empty_ranges", rounds(200))
    yield "ranges", "", "ready", case("empty_ranges", rounds(200), "compat_nvtx.timing")
    for mode in dict.fromkeys(("on", profiled, "timing")):
        yield "listeners", CHAIN, mode, case("launch_bound", rounds(100))
        for model in (GPT, NARROW):
            yield "listeners", report.every_module_of(model), mode, case("every_module", rounds(200), model)
    yield (
        "listeners",
        report.every_module_of(GPT),
        "profiler",
        case("under_torchs_profiler", rounds(200), GPT),
    )
    yield "places", report.every_module_of(GPT), "timing", case("training", rounds(100))
    yield "places", report.every_module_of(GPT), "on", case("auto", rounds(60))
    for mode in dict.fromkeys(("on", profiled)):
        yield "places", CHAIN, mode, case("package", rounds(500))
    for mode in ("off", "on"):
        yield "import", "", mode, lambda mode: imports(mode, rounds(15))
    others = [name for name in peers() if name not in (NONE, OURS, CLASS, GENERATOR)]
    for model in (GPT, NARROW):
        for mode in ("off", profiled):
            yield "steps", model, mode, case("steps", rounds(100), model)
            yield "steps", model, mode, case("graphs", 1, model)
        if profiled == "nsys" and hasattr(
            torch.jit, "script"
        ):  # without it, the option breaks `import torch`
            yield "steps", model, profiled, case("traced_by_nsys", 1, model)
        pairs = ([NONE, OURS, OURS, NONE] * 2)[: rounds(8)]
        for peer in (*pairs, CLASS, GENERATOR, *others):
            mode = "off" if peer != OURS else "on"
            yield "compile", model, mode, case("compile_once", 1, model, peer, cold=True)
    for subject, sharing in ((report.every_module_of(GPT), ""), (report.IN_REGIONS, "shared")):
        for peer in ([NONE, MODULES, MODULES, NONE] * 5)[: rounds(20)]:
            mode = "on" if peer == MODULES else "off"
            yield "cold", subject, mode, case("compile_every_module", 1, peer, sharing, cold=True)
    yield "scaling", "", profiled, case("scaling", rounds(60))
    yield "audit", "", "on", case("audit_cost", rounds(7))
    yield "memory", "", "timing", case("memory", 200_000 if quick else 10_000_000)


def print_medians(found):
    for measure, by_peer in found.items():
        for peer, samples in by_peer.items():
            with contextlib.suppress(TypeError, statistics.StatisticsError):  # it is no series of numbers
                print(f"    {measure}, {peer}: {statistics.median(samples):.4g}", file=sys.stderr, flush=True)


def main():
    global _deadline
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    groups = list(dict.fromkeys(job[0] for job in jobs(quick=True)))
    parser.add_argument(
        "--only", nargs="+", choices=groups, help="by default all, or with --device cuda, listeners"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="by default a GPU, if there is one")
    parser.add_argument(
        "--quick", action="store_true", help="too few rounds for a verdict; shows that it runs"
    )
    parser.add_argument("--json", metavar="FILE", help="write a record for `compat-nvtx compare`")
    parser.add_argument("--chart", metavar="FILE", help="draw the chart of the docs")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    if options.device:
        os.environ[DEVICE_VARIABLE] = options.device
    options.only = options.only or (["listeners"] if options.device == "cuda" else groups)
    if options.chart and not {"ranges", "steps"} <= set(options.only):
        parser.error("--chart needs the groups ranges and steps")

    start, began, figures = now(), time.monotonic(), report.Figures()
    session = describe_session(start, identify=False)  # it probes the devices, so it is made once
    if options.device == "cuda":
        _deadline = began + SECONDS_ON_A_GPU
    chosen = [job for job in jobs(options.quick) if job[0] in options.only]
    for number, (group, subject, mode, job) in enumerate(chosen, 1):
        title = ", ".join(filter(None, (group, subject, mode)))
        print(f"[{number}/{len(chosen)}] {time.monotonic() - began:4.0f} s  {title}", file=sys.stderr)
        try:
            found = job(mode)
        except subprocess.TimeoutExpired:
            sys.exit(f"Stopped after {SECONDS_ON_A_GPU} s. The medians so far are above.")
        figures.add(group, subject, mode, found)
        print_medians(found)
        session = dataclasses.replace(session, end=now())
        if options.json:
            bench.write_json(
                options.json, [from_samples(name, times, session) for name, times in figures.times()]
            )
    print(report.as_markdown(figures, session))
    if options.chart:
        import pictures

        pictures.draw_chart(figures, options.chart)


if __name__ == "__main__":
    main()
