import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)
with torch.profiler.profile() as profile:
    for _ in range(5):
        R("work")(torch.mm)(x, x)
assert sum(event.name == "aten::mm" for event in profile.events()) == 5
