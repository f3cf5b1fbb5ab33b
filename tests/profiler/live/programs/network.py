import torch


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(64, 1024), torch.nn.Linear(1024, 1)

    def forward(self, x):
        return self.down(self.up(x).tanh())
