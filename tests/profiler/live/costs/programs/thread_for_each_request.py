import threading

import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)
for _ in range(5):
    thread = threading.Thread(target=R("request")(torch.mm), args=(x, x))
    thread.start(), thread.join()
