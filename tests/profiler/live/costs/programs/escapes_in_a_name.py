import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)
for _ in range(4):
    with R("a\x1b[2J"), R("inner"):
        x @ x  # [2J
