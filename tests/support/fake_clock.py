"""For programs in a process of their own, what the ``spend`` fixture is for tests."""

import gc
import sys
import time


def stop_the_clock():
    """Returns ``spend(milliseconds)``, by which alone the profiler's time passes from now on."""
    gc.disable()  # collections are timed by the clock that there was when torch was imported
    real = time.perf_counter_ns
    now = real()

    def read():
        nonlocal now
        now += 1
        return now

    def spend(milliseconds):
        nonlocal now
        now += round(milliseconds * 1e6)

    time.perf_counter_ns = read  # for the modules that are not imported yet
    for name, module in list(sys.modules.items()):
        if name.startswith("compat_nvtx.") and vars(module).get("perf_counter_ns") is real:
            module.perf_counter_ns = read
    return spend
