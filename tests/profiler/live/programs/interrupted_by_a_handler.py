import io
import itertools
import signal

import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing


@torch.compile(backend="eager")
def model(x):
    with R("inner"):
        x = x + 1
        torch._dynamo.graph_break()
        return x + 1


def stop():
    timing.stop()
    timing.print_report(file=io.StringIO())
    timing.reset()


switches = itertools.cycle([timing.start, stop])


def handler(*_):
    next(switches)()
    signal.setitimer(signal.ITIMER_REAL, 0.0002)


model(x := torch.ones(1))
signal.signal(signal.SIGALRM, handler)
handler()
for _ in range(10_000):
    with R("step"), R("call"):
        model(x)
signal.signal(signal.SIGALRM, signal.SIG_IGN)
timing.start()
with R("step"), R("call"):
    model(x)
print(*("/".join(row.path) for row in timing.report()[:2]), len(timing.report()) <= 3)
