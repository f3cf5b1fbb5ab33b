import sys

import torch

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(4):
    for _ in range(int(sys.argv[1])):
        model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
