import torch

model, kept = torch.nn.Linear(256, 256), []
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def step():
    x = torch.ones(512, 256)
    y = model(x)
    y.sum().backward()
    optimizer.step()
    kept.append(y.detach())


for _ in range(30):
    step()
