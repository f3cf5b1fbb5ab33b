import torch

x = torch.ones(8, 8)
layer = torch.nn.Linear(8, 8)
optimizer = torch.optim.Adam(layer.parameters())
for _ in range(10):
    (layer(x) @ x).sum().backward()
    optimizer.step(), optimizer.zero_grad()
