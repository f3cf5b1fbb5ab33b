import os
import shutil

import torch

model = torch.nn.Linear(4, 4)
for _ in range(8):
    model(torch.ones(1, 4))
shutil.rmtree(os.environ["COMPAT_NVTX_JOB"])
