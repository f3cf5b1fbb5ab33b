import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing


@torch.compile(backend="eager", fullgraph=True)
def model(x):
    with R("inner"):
        return x @ x


with R("train"):
    for step in range(15):
        with R("step {}", step):
            model(torch.eye(2))
        torch._dynamo.config.error_on_recompile = True
        timing.step()
raise SystemExit(3)
