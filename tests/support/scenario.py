"""The side of ``emitted.record_scenarios`` that runs under the profiler."""

import sys

import nvtx

_scenarios = {}


def scenario(function):
    _scenarios[function.__name__] = function
    return function


def begin(name):
    """What follows belongs to ``name``. Calling it again discards what came before, such as a warm-up."""
    nvtx.mark(f"scenario: {name}")


def main():
    for name in sys.argv[1:] or _scenarios:
        begin(name)
        _scenarios[name]()
    begin("the end")
