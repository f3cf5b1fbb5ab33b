import sys

import torch

from compat_nvtx import NVTXRangeDecorator

model = torch.nn.Linear(4, 4096)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(8):
    with torch.no_grad():
        if step == 5 and sys.argv[1] == "in the model":
            model(torch.ones(8192, 4))
        elif step == 5:
            with NVTXRangeDecorator("validate"):
                kept = [model(torch.ones(256, 4)) for _ in range(40)]
            del kept
    model(torch.ones(64, 4)).sum().backward()
    optimizer.step()
