import torch


class Net(torch.nn.Linear):
    factor = 1

    def forward(self, x):
        return super().forward(x) * self.factor


net = Net(8, 8)
model = torch.compile(net, backend="aot_eager", dynamic=False)
optimizer = torch.optim.SGD(net.parameters(), 0.01)
for step in range(5):
    net.factor = 2 + min(step, 2)
    model(torch.ones(2, 8)).sum().backward()
    optimizer.step()
