import torch


class Net(torch.nn.Module):
    def encode(self, x):
        for _ in range(4):
            x = self.block(x)


model = Net()
model.block = torch.nn.Linear(8, 8)
for _ in range(10):
    model.encode(torch.ones(2, 8))
