import sys

import torch

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(4):
    assert (step, sys.argv[1]) != (2, "before the model")
    model(torch.ones(2, 2)).sum().backward()
    assert (step, sys.argv[1]) != (2, "after the model")
    optimizer.step()
