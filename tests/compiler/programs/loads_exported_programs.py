import sys

import torch

sys.modules["compat_nvtx"] = None
for strict in (True, False):
    print(torch.export.load(f"{strict}.pt2").module()(torch.zeros(2)).sum().item())
