import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)
x.requires_grad_()
R("once")(torch.mm)(x, x)
for turn in range(10):
    y = R("first")(torch.mm)(x, x)
    y = R("second")(lambda y, turn: y @ x @ x if turn else y + 0)(y, turn)
    y.sum().backward()
