import torch

model = torch.nn.Linear(4, 4096)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(6):
    model(torch.ones(256, 4)).sum().backward()
    optimizer.step()
with torch.no_grad():
    kept = [model(torch.ones(256, 4)) for _ in range(40)]
del kept
