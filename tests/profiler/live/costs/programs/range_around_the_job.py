import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)
with R("job"):
    for _ in range(10_000):
        with R("turn"):
            x @ x
