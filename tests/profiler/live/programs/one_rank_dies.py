import os
import time

import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.profiler.live import timer

now = [0]
timer.perf_counter_ns = lambda: now[0]
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
for _ in range(3):
    with R("load"):
        now[0] += 10**9 * rank
    with R("train"):
        model(torch.ones(2, 2)).sum().backward()
with R(f"only {rank}"):
    pass
report = timing.gather()
load = report.rows[0]
assert (load.ranks, load.slowest_rank) == (2, 1)
assert (load.min_ms, load.median_ms, load.max_ms) == (0, 1500, 3000)
timing.write_csv("t.csv")
if rank == 1:
    time.sleep(2.5)  # until it has saved a record
    os._exit(0)
print(report)
