import sys

import torch
from torch._dynamo.utils import counters

from compat_nvtx import NVTXRangeDecorator as R

for name in sys.argv[2:]:
    torch._dynamo.reset()

    def model(x):
        with R(f"{name}"):  # noqa: B023  (it is called in this iteration)
            return x @ x

    torch.compile(model)(torch.ones(2, 2))
assert counters["inductor"]["fxgraph_cache_hit"] == int(sys.argv[1]), counters["inductor"]
