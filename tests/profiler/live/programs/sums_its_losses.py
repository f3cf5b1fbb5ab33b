import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1))
x, total = torch.ones(256, 64), 0
for _ in range(50):
    total = total + (model(x).sum().item() if "detached" in sys.argv else model(x).sum())
