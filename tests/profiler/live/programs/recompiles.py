import torch


class Model(torch.nn.Linear):
    def forward(self, x, token, count):
        y = super().forward(x) * count * len(token)
        print(end="")
        return y.cos()


model = torch.compile(Model(4, 4), backend="eager", dynamic=False)
for token, count in [("hunter2", 2), ("hunter2", 2), ("hunter2", 3), ("hunter22", 3)]:
    model(torch.ones(1, 4), token, count)
