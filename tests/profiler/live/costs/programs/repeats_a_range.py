import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)
x.requires_grad_()
for _ in range(6):
    y = x
    for _ in range(5):
        y = R("layer")(torch.mm)(y, x)
    y.sum().backward()
