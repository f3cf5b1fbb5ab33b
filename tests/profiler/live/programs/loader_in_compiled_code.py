import torch
from torch._dynamo.utils import counters

net, loader = torch.nn.Linear(2, 2), torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2)


@torch.compile(backend="eager")
def epoch():
    for x in loader:
        net(x).sum().backward()


epoch()
print(dict(counters["stats"]), sorted(counters["graph_break"].values()))
