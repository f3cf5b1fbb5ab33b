import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.eye(2, requires_grad=True)
for _ in range(2):
    with R("with"):
        loss = R("decorated")(lambda: x @ x)().sum()
    loss.backward()
