import torch

model = torch.nn.Linear(64, 64)
for length in [8] * 5 + [2**50]:
    model(torch.ones(1, 64).expand(length, 64))
