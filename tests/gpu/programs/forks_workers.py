import ctypes
import gc
import os
import sys

import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    @R("item")
    def __getitem__(self, index):
        return gc.collect() * 0 + index


x, timer = torch.eye(64, device=sys.argv[1]), timing.StageTimer(["work"])
for _ in range(400):
    with R("work"), timer.stage("work"):
        x @ x
with R("epoch"):
    loader = torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork")
    print(len(list(loader)), flush=True)
    if not (child := os.fork()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(x))  # whether torch can free it here is not ours to test
        del timer
        sys.exit(gc.collect() * 0)
    print(os.waitpid(child, 0)[1], timing.report()[0].clock)
