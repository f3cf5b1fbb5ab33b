"""Ends in the middle of step 4, in the way that the argument names."""

import contextlib
import os
import signal
import sys
import time

import torch

from support.fake_clock import stop_the_clock

spend = stop_the_clock()
ENDING = sys.argv[1]


class Layer(torch.nn.Linear):
    def forward(self, x):
        if step == 4:
            _held = torch.ones(8 << 20)
            spend(300)
            if ENDING in ("exception", "caught"):
                raise ValueError("hunter2")
            if ENDING == "memory":
                torch.empty(1 << 60, dtype=torch.uint8)
            if ENDING == "hang":
                time.sleep(600)
            time.sleep(3)  # until it has saved a record
            os._exit(0) if ENDING == "_exit" else os.kill(os.getpid(), signal.Signals[ENDING])
        spend(1)
        return super().forward(x)


model = torch.nn.Sequential(Layer(4, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(9):  # noqa: B007  (the layer reads it)
    with contextlib.suppress(ValueError if ENDING == "caught" else ()):
        model(torch.ones(1, 4)).sum().backward()
    optimizer.step()
