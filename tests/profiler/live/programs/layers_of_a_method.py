import torch
from torch import nn

x = torch.ones(2)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(2))

    def predict(self):
        return [layer(x) for layer in self.layers]


Model().predict()
