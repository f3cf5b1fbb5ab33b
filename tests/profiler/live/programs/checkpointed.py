import torch


class Model(torch.nn.Linear):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(lambda x: self.inner(x).tanh(), x, use_reentrant=False)


import torch.utils.checkpoint

model = Model(1, 1)
model.inner = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(6):
    model(torch.ones(32, 64, requires_grad=True)).sum().backward()
    optimizer.step()
