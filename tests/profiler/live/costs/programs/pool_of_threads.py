import concurrent.futures

import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda turn: R("request {}", turn % 4)(torch.mm)(x, x), range(400)))
