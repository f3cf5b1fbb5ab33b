import torch
from torch._inductor.select_algorithm import extern_kernels

import compat_nvtx
from support import hub

addmm = extern_kernels.addmm
extern_kernels.addmm = lambda *args, **kwargs: (compat_nvtx.mark("addmm"), addmm(*args, **kwargs))[1]
model, x = hub.load("distilgpt2")
compat_nvtx.annotate_modules(model)
with torch.no_grad():
    torch.compile(model, fullgraph=True)(x)
