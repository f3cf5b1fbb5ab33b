import torch
from torch._dynamo.utils import counters

torch.manual_seed(0)
net = torch.compile(torch.nn.Sequential(torch.nn.Linear(2, 2)), backend="aot_eager")
optimizer = torch.optim.SGD(net.parameters(), 0.1)
step = torch.compile(optimizer.step, backend="aot_eager")
for rows in range(1, 13):
    net(torch.ones(rows, 2)).sum().backward()
    step()
print(dict(counters["stats"]), sorted(counters["graph_break"].values()))
print([each.tolist() for each in net.parameters()])
