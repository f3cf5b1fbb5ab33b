"""The model runs on a thread, so only its optimizer shows where the first step begins."""

import threading

import torch

from support.fake_clock import stop_the_clock

spend = stop_the_clock()


class SlowToMake(torch.optim.SGD):
    def add_param_group(self, group):  # torch imports Dynamo here
        spend(3000)
        super().add_param_group(group)


def train():
    model = torch.nn.Linear(2, 2)
    optimizer = SlowToMake(model.parameters(), 0.1)
    for _ in range(5):
        model(torch.ones(2, 2)).sum().backward()
        spend(10)
        optimizer.step()


(thread := threading.Thread(target=train)).start()
thread.join()
