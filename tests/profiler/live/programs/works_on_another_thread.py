"""Another thread is in a range during each step, or only after the last one, as in a server."""

import sys
import threading

import torch

from compat_nvtx import NVTXRangeDecorator
from support.fake_clock import stop_the_clock

spend = stop_the_clock()


def work_on_a_thread():
    (thread := threading.Thread(target=NVTXRangeDecorator("background")(lambda: spend(20)))).start()
    thread.join()


model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(10):
    model(torch.ones(2, 2)).sum().backward()
    if sys.argv[1] == "during":
        work_on_a_thread()
    optimizer.step()
for _ in range(10 if sys.argv[1] == "after" else 0):
    work_on_a_thread()
