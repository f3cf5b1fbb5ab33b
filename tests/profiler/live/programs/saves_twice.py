import io

import torch

from support.fake_clock import stop_the_clock

spend = stop_the_clock()


class Large:
    def __reduce__(self):
        spend(500)
        return int, ()


model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(20):
    model(torch.ones(2, 2)).sum().backward()
    spend(50)
    if step == 15:
        torch.save(step, io.BytesIO())
        torch.save(Large(), io.BytesIO())
    optimizer.step()
