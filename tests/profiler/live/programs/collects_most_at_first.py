import gc

import torch

model, x = torch.nn.Linear(2, 2), torch.ones(2)
gc.disable()
for step in range(20):
    model(x)
    for _ in range(1 if step else 500):
        gc.collect(0)
model(x)
