import torch

policy = torch.nn.Sequential(torch.nn.Linear(4, 4), *(torch.nn.Identity() for _ in range(20)))
state = torch.ones(4)
with torch.no_grad():
    for _ in range(300):
        policy(state)
