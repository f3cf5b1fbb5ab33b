import torch

from compat_nvtx import NVTXRangeDecorator as R


def f(x):
    y = x.sin()
    return y + 3  # as it was


f = torch.compile(f)
for _ in range(4):
    with R("f"):
        f(torch.ones(100))
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
