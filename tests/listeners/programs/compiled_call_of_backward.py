import torch
from torch._dynamo.utils import counters

from compat_nvtx import NVTXRangeDecorator as R

x = torch.eye(2, requires_grad=True)
with R("step"):
    torch.compile(lambda loss: loss.backward(), backend="eager")((x @ x).sum())
print(counters["frames"]["total"])
