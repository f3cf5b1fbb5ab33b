import gc

import torch

searches = []
gc.get_referrers = gc.get_objects = lambda *objects: searches.append(objects) or []
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(12):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
assert not searches
