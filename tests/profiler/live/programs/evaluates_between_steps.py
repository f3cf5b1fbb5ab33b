import torch

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(6):
    model(torch.ones(1, 4)).sum().backward()
    optimizer.step()
    if step in (2, 5):
        with torch.no_grad():
            model(torch.ones(1, 4))
