import torch

from compat_nvtx import NVTXRangeDecorator as R


def model(x, way):
    with R("{} small", way):
        x = x @ x
    with R("{} large", way):
        return x @ x @ x @ x


compiled = torch.compile(model, fullgraph=True)
for _ in range(3):
    model(torch.eye(4), "eager"), compiled(torch.eye(4), "compiled")
