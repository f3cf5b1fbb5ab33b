import torch

from compat_nvtx.profiler.live.session import sessions
from support.fake_clock import stop_the_clock

spend = stop_the_clock()
sessions.current.clock.between_steps.append(lambda: spend(30))
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(6):
    model(torch.ones(4)).sum().backward()
    spend(10)
    optimizer.step()
