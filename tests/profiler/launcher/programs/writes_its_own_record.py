import torch

from compat_nvtx import timing

model = torch.nn.Linear(4, 4)
for _ in range(8):
    model(torch.ones(1, 4))
timing.write_json("t.json")
timing.reset()
model(torch.ones(4))
