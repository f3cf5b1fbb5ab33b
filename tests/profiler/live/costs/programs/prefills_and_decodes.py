import torch

layer = torch.nn.Linear(8, 8).eval()
for length in [8, *[1] * 9]:
    layer(torch.ones(1, length, 8))
