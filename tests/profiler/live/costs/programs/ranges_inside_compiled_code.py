import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)


@torch.compile(backend="aot_eager")
def f(x):
    with R("whole"):
        x = x @ x
        torch._dynamo.graph_break()
        return x @ x


for _ in range(10):
    f(x)
