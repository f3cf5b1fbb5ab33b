"""The steps that ``run --costs`` profiles, 0 and 2, have the smallest inputs, unless all have the
same size.
"""

import sys

import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

kind, sizes = sys.argv[1:]
with R("once"):
    layer = torch.nn.Linear(8, 8)
model = {
    "module": layer,
    "compiled module": torch.compile(layer, backend="eager"),
    "function": lambda x: x @ layer.weight,
}[kind]
for step in range(8):
    with R("forward"):
        model(torch.ones(8 if step in (0, 2) or sizes == "same" else 800, 8))
    timing.step()
