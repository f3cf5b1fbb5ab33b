import torch


class Own(torch.optim.SGD):
    def step(self, closure):
        closure(), closure()


model = torch.nn.Linear(4, 4)
optimizer = Own(model.parameters())
for _ in range(3):
    optimizer.step(lambda: model(torch.ones(4)).backward(torch.ones(4)))
