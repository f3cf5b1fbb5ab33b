import torch
from network import Network

model, total = Network(), 0
for _ in range(40):
    total = total + model(torch.ones(256, 64)).sum()
