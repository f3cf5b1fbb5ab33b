import torch

from compat_nvtx import timing

model, other = torch.nn.Linear(8, 2), torch.nn.Linear(8, 2)
optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.ones(4, 8)
for number in range(4):
    model(x).sum().backward()
    optimizer.step()
    if number == 1:
        report = timing.profile(lambda: (other(x).sum().backward(), optimizer.step()), calls=3)
        assert [(row.path, row.count) for row in report.rows if len(row.path) == 1] == [(("call",), 4)]
