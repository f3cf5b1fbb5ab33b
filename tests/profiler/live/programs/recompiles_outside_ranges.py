"""Dynamo compiles a ``Sequential`` before its range opens. It does so four times, and then gives up."""

import torch

from support.fake_clock import stop_the_clock

spend = stop_the_clock()


def slow_backend(graph, _):
    spend(1000)
    return graph.forward


torch._dynamo.config.cache_size_limit = 4
model = torch.compile(torch.nn.Sequential(torch.nn.Linear(2, 2)), backend=slow_backend, dynamic=False)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(12):
    model(torch.ones(2 + min(step, 4), 2)).sum().backward()
    spend(20)
    optimizer.step()
