import torch

x = torch.ones(1, 4)


def train(rate=0.1):
    config = locals()
    model = torch.nn.Linear(4, 2)
    for _ in range(1500):
        model(x)
    print(sorted(config))


train()
