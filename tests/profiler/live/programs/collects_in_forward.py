import gc

from support.fake_clock import stop_the_clock

spend = stop_the_clock()  # before the profiler joins, which it does at the import of torch
import torch


class Net(torch.nn.Linear):
    def forward(self, x):
        gc.collect()
        spend(2)
        return super().forward(x)


net = Net(2, 2)
gc.freeze()
gc.callbacks.append(lambda phase, about: spend(50 * (phase == "start")))
for _ in range(6):
    net(torch.ones(2))
