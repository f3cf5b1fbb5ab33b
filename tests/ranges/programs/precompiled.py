import torch

torch._dynamo.config.caching_precompile = True
from torch._dynamo.precompile_context import PrecompileContext

from compat_nvtx import NVTXRangeDecorator as R


@R("decorated")
def decorated(x):
    return x @ x


def model(x, options):
    with R("step {}", options.get("step")):
        return decorated(x)


result = torch.compile(model)(torch.eye(2), {"step": 1})
print(result.sum().item(), len(torch._dynamo.utils.counters["stats"]) == 0)
PrecompileContext.save_to_dynamo_cache()
