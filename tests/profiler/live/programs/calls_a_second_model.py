import sys

import torch

from support.fake_clock import stop_the_clock

spend = stop_the_clock()
kind = sys.argv[1]


class Net(torch.nn.Linear):
    def forward(self, x):
        spend(10)
        return super().forward(x)


model, x = Net(64, 64), torch.ones(64, 64)
other = model if kind == "rollouts" else Net(64, 64).eval()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
spend(2000)
for step in range(24):
    with torch.no_grad():
        for _ in range(1 if kind == "teacher" else 20 * (step % 8 == 4)):
            other(x)
    model(x).sum().backward()
    optimizer.step()
spend(500)
