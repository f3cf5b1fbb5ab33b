import torch

model = torch.nn.Linear(64, 32)
for step in range(8):
    model(torch.ones(100, 64)).sum().backward()
    if step == 5:
        torch.ones(2**26).sum()
