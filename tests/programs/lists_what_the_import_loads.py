import json
import sys

import torch

hooks, before = list(sys.meta_path), set(sys.modules)
from compat_nvtx import NVTXRangeDecorator as R

with R("a"):
    R(lambda: None)()
loaded = set(sys.modules) - before
import torch._dynamo  # until then, a finder waits for it

print(json.dumps([sorted(loaded), sys.meta_path == hooks, torch.cuda.is_initialized()]))
