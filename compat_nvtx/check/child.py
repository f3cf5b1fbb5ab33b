"""The check's subprocess, run with timing on: ``python -m compat_nvtx.check.child cold|warm RESULT``."""

import dataclasses
import sys

import torch

from .. import timing
from ..compiler.plan.outcome import TOO_OLD
from ..ranges.modules import annotate_modules
from ..util.diagnostics import warnings_so_far
from ..util.errors import describe
from ..util.files import write_json
from .cache_hits import cache_hits
from .model import COLD, INPUT_SHAPE, WARM, Tiny, Way
from .result import Result

_FORWARD = [("step 7",), ("step 7", "linear"), ("step 7", "product")]
_BACKWARD = [tuple(f"{name} (backward)" for name in path) for path in _FORWARD]


def _run(way: Way, device: str, *, annotated: bool) -> dict[tuple[str, ...], int]:
    """Run the model twice, and return how often each path of ranges was entered in the second call."""
    torch.compiler.reset()
    model = Tiny(annotated=annotated, breaks=way.breaks).to(device)
    inputs = torch.ones(INPUT_SHAPE, device=device), 7
    with annotate_modules(model, None if annotated else 0), torch.set_grad_enabled(way.backward):
        function = way.prepare(model, inputs)
        for _ in range(2):
            timing.reset()
            output = function(*inputs)
            if way.backward:
                output.sum().backward()  # type: ignore[no-untyped-call]
    counts = {row.path: row.count for row in timing.report()}
    timing.reset()
    return counts


def _check(way: Way, device: str) -> Result:
    """Check that each expected range appears exactly once, and that the library gives no warning."""
    if way.is_compiled and TOO_OLD:
        return Result(way.name, device, "skipped", TOO_OLD)
    hits, warned = cache_hits(), len(warnings_so_far())
    try:
        found = _run(way, device, annotated=True)
    except Exception as error:
        try:
            _run(way, device, annotated=False)
        except Exception as bare_error:
            return Result(way.name, device, "skipped", f"it fails without ranges too: {describe(bare_error)}")
        return Result(way.name, device, "failed", f"it fails only with ranges: {describe(error)}")
    problems = warnings_so_far()[warned:]
    if wrong := [path for path in _FORWARD + _BACKWARD * way.backward if found.get(path) != 1]:
        problems.insert(0, f"{'/'.join(wrong[0])} has {found.get(wrong[0], 0)} calls, not 1")
    if problems:
        return Result(way.name, device, "failed", "; ".join(problems))
    if way in WARM and cache_hits() == hits:
        return Result(way.name, device, "skipped", "nothing came from a cache")
    return Result(way.name, device, "ok")


def main(ways: str, path: str) -> None:
    """Run the "cold" or "warm" checks on the CPU and any CUDA device, and write the results to ``path``."""
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    results = []
    for device in devices:
        for way in COLD if ways == "cold" else WARM:
            results.append(dataclasses.asdict(_check(way, device)))
            write_json(path, results)  # Write after each check, in case the next one crashes.


if __name__ == "__main__":
    main(*sys.argv[1:])
