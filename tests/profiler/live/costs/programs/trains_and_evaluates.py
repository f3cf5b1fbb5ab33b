import sys

import torch

steps, batches = map(int, sys.argv[1:])
data = torch.ones(20, 8)
model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(8, 8)))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in torch.utils.data.DataLoader(data[:steps]):
    model(x).sum().backward(), optimizer.step()
with torch.no_grad():
    for x in torch.utils.data.DataLoader(data[:batches]):
        model(x)
