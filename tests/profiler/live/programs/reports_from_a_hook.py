import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

model = torch.nn.Linear(2, 2)
model.forward = R("linear")(model.forward)
model.register_forward_hook(timing.print_report)
for _ in range(3):
    model(torch.ones(2))
    timing.step()
