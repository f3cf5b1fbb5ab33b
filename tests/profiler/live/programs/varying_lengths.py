import sys

import torch

model = torch.nn.Linear(64, 64)
optimizer = torch.optim.Adam(model.parameters())


def loss_of(x):
    _unused = torch.ones(1 << 20)
    return model(x).sum()


for length in map(int, sys.argv[1:]):
    loss = loss_of(torch.ones(2, length, 64))
    torch.ones(1 << 20), loss.backward()
    optimizer.step()
