import torch


class Net(torch.nn.Module):
    def forward(self, x, length):
        return self.fixed(x).sum() + self.uneven(torch.ones(length, 64)).sum()


model = Net()
model.fixed, model.uneven = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)
for length in (900, 700, 8, 800, 900, 700, 800, 900, 700, 800):
    model(torch.ones(64, 64), length)
