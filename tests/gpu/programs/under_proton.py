import torch
import triton.profiler as proton

from compat_nvtx import NVTXRangeDecorator as R


@torch.compile(fullgraph=True)
def model(x):
    with R("matmul"):
        return x @ x


model(x := torch.eye(256, device="cuda"))
proton.start("profile")
with R("step"):
    model(x)
proton.finalize()
