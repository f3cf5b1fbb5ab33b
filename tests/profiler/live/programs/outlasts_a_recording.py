import torch

from compat_nvtx import NVTXRangeDecorator as R

with torch.profiler.profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=3)) as profile:
    for _ in range(40):
        with R("epoch"):
            for _ in range(6):
                torch.ones(8).sin()
                profile.step()
print("done")
