"""Print the seconds and the MiB that it takes to measure the costs of a loop of tiny ops.

python tiny_ops.py TURNS
"""

import resource
import sys
import time

import torch

from compat_nvtx import NVTXRangeDecorator, timing

x, before = torch.ones(8), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with timing.costs():
    x + 1
start = time.perf_counter()
with timing.costs(), NVTXRangeDecorator("loop"):
    for _ in range(int(sys.argv[1])):
        x = x + 1
print(time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
