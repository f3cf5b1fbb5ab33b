import pickle
import sys

import torch
import torch._dynamo  # torch 2.13 cannot load such a module without it

sys.modules["compat_nvtx"] = None
print(pickle.load(open("module.pickle", "rb"))(torch.zeros(2, 2)).sum().item())
