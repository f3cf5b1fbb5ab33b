import gc
import sys
import time

import torch


def log():
    time.sleep(0.3)  # the logger


def score(predictions):
    time.sleep(1.5)  # the metric


slow = sys.argv[1]
model = torch.nn.Linear(16, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
gc.freeze()
if slow == "garbage":
    gc.callbacks.append(
        lambda phase, about: time.sleep(0.3 * (phase == "start" and about["generation"] == 2))
    )
for step in range(30):
    model(torch.ones(8, 16)).sum().backward()
    optimizer.step()
    if slow == "metric" and step == 14:
        with torch.no_grad():
            score([model(torch.ones(8, 16)) for _ in range(3)])
    elif slow != "metric" and step % 5 == 3:
        log() if slow == "logger" else gc.collect()
