import sys

import torch

from compat_nvtx import NVTXRangeDecorator as R

with R("before"), torch.profiler.profile() as profile:
    R("decorated")(lambda: R("inner")(torch.ones)(1))()
print(*(event.name for event in profile.events()[:3]), "compat_nvtx.timing" in sys.modules)
