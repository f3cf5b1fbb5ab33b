import os
import signal
import sys
import time

import torch

from compat_nvtx.profiler.live.totals.tree import TotalsTree

model = torch.nn.Linear(4, 4)
for _ in range(8):
    model(torch.ones(1, 4))
summarise = TotalsTree.summarise


def slowly(*args, **kwargs):
    os.kill(os.getpid(), signal.SIGTERM), time.sleep(1.5)
    return summarise(*args, **kwargs)


TotalsTree.summarise = slowly
if sys.argv[1] == "handled":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
