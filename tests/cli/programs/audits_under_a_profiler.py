import importlib

import torch

import compat_nvtx
from compat_nvtx.audit import audit
from support import audited

(found,) = audit(audited.nvtx_decorator, audited.X).breaks
assert (found.lineno, found.cause) == (audited.line_of("nvtx decorator"), "profiling"), found
compat_nvtx.patch_nvtx()
importlib.reload(audited)
compat_nvtx.mark("patched")
for name in ("nvtx_decorator", "torch_decorator", "torch_range", "nvtx_range"):
    model = getattr(audited, name)
    torch.compile(model, backend="aot_eager", fullgraph=True)(audited.X)
