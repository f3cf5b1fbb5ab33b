import gc
import io
import time

import torch

from compat_nvtx import range_pop, range_push


class Net(torch.nn.Linear):
    def forward(self, x):
        gc.collect()
        return super().forward(x)


def in_python():
    end = time.perf_counter() + 0.003
    while time.perf_counter() < end:
        pass


def waits():
    time.sleep(0.06)


gc.freeze()
gc.callbacks.append(lambda phase, about: time.sleep(0.05 * (phase == "start" and about["generation"] == 2)))
net, criterion, x = Net(2, 2), torch.nn.MSELoss(), torch.ones(3, 2)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(12):
    criterion(net(x), x).backward()
    torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
    for _ in range(10):
        in_python(), x @ x.T
    waits()
    range_push("optimizer"), optimizer.step(), range_pop()
    if step % 4 == 1:
        with torch.no_grad():
            net(x[:2])
        torch.save(net.state_dict(), io.BytesIO())
