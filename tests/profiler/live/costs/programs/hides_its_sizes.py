"""The steps that ``run --costs`` profiles, 0 and 2, happen to have the smallest inputs."""

import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

with R("once"):
    layer = torch.nn.Linear(8, 8)
for step in range(8):
    with R("forward"):
        layer(torch.ones(8 if step in (0, 2) else 800, 8))
    timing.step()
