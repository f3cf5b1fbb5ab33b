import sys

import torch

change = sys.argv[1]
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(12):
    model[0].requires_grad_(change != "unfreezes" or step >= 6)
    for _ in range(4 if change == "accumulates" and step >= 6 else 1):
        model(torch.ones(64, 64)).sum().backward()
    optimizer.step()
with torch.no_grad():
    model(torch.ones(64, 64))
