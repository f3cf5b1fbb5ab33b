import sys

import torch

from compat_nvtx import NVTXRangeDecorator as R


@torch.compile(fullgraph=True, mode="reduce-overhead")
def model(x):
    with R("first"):
        x = x @ x
    with R("second"):
        return x @ x


for name, calls in (("warm-up", 3), ("steady", 7)):
    with R(name):
        for _ in range(calls):
            torch.compiler.cudagraph_mark_step_begin()
            model(torch.eye(256, device=sys.argv[1]))
