"""``incidents.py NAME`` runs the job of that name on the simulated GPU."""

import ctypes
import gc
import os
import sys
import threading
import time

import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import bench, timing
from compat_nvtx.internals.patches import installed
from support.simulated_gpu import control

AN_HOUR = 3_600_000
MIB = 1 << 20


def steps(count, device="cuda"):
    """Yields after each step's forward pass."""
    model = torch.nn.Linear(256, 256, device=device)
    optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.ones(256, 256, device=device)
    for step in range(count):
        loss = model(x).sum()
        yield step
        loss.backward()
        optimizer.step()


def plain():
    for _ in steps(6):
        pass


def on_the_second_device():
    with R("before any context"):
        pass
    for _ in steps(6, "cuda:1"):
        pass
    bench.time_func(lambda: control.launch(1, torch.cuda.default_stream(1)), 1, 2)
    print(control.contexts(), torch.cuda.default_stream(1).query())


def on_two_boards():
    for _ in zip(steps(6, "cuda:0"), steps(6, "cuda:1"), strict=True):
        pass


def with_a_blocked_side_stream():
    control.launch(AN_HOUR, side := torch.cuda.Stream())
    plain()
    print(side.query(), control.counters().device_waits)


def that_collects_its_garbage():
    gc.disable()
    for _ in steps(8):
        with R("collects"):
            gc.collect(1)


def with_a_device_side_assert():
    for step in steps(20):
        if step == 9:
            control.fail(control.DEVICE_SIDE_ASSERT)


def when_cuda_has_no_memory():
    for step in steps(20):
        if step == 4:
            control.fail(control.OUT_OF_MEMORY)


def with_a_rare_peak():
    for step in steps(10):
        torch.cuda.reset_peak_memory_stats()  # as a script does that logs each step's peak
        if step == 6:
            with R("evaluation"):
                torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
            print(torch.cuda.max_memory_allocated())


def with_a_peak_before_any_range():
    torch.empty(900 * MIB, dtype=torch.uint8, device="cuda")
    plain()


def with_a_long_leak():
    kept = [torch.empty(4096, dtype=torch.uint8, device="cuda") for _ in steps(1500)]
    print(torch.cuda.max_memory_allocated(), len(kept))


def that_gets_stuck():
    for step in steps(3):
        if step == 2:
            torch.cuda.synchronize()
            R("collective")(control.launch)(AN_HOUR)
            with torch.cuda.stream(torch.cuda.Stream()):
                R("beside")(control.launch)(1)
            return


def that_counts_its_events():
    control.launch(0)
    R("work")(control.launch)(1)
    print("events:", control.counters().events_created)


def that_lists_our_patches():
    for _ in range(2):
        with timing.StageTimer(["a"]).stage("a"):
            print(*(patch.target.partition(":")[2] for patch in installed()))
        control.launch(0)


def that_forks(*, keeps_an_event=False):
    control.launch(0)
    events = [torch.cuda.Event() for _ in range(keeps_an_event)]
    for event in events:
        event.record()
    timer, inside = timing.StageTimer(["done", "running"]), threading.Event()
    for _ in range(300):
        with R("done"), timer.stage("done"):
            control.launch(0.001)
    threading.Thread(target=R("elsewhere")(lambda: (inside.set(), time.sleep(60))), daemon=True).start()
    inside.wait()
    with R("open"), timer.stage("running"):
        if child := os.fork():
            print("the child's status:", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            return
    with R("child"), timer.stage("done"):
        pass
    timer.report()
    print(*(f"{row.path[0]} {row.clock}" for row in timing.report()), flush=True)


def that_forks_with_an_event_of_its_own():
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE, so that no core file is left
    that_forks(keeps_an_event=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
