"""Print the CPU microseconds that one call of a three-layer policy takes."""

import statistics
import time

import torch

ROUNDS, CALLS = 40, 500

torch.set_num_threads(1)
policy = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
observation = torch.ones(1, 4)


def microseconds_a_call():
    began = time.thread_time()
    with torch.no_grad():
        for _ in range(CALLS):
            policy(observation)
    return (time.thread_time() - began) / CALLS * 1e6


# The median leaves out the few rounds that `--costs` profiles.
print(statistics.median(microseconds_a_call() for _ in range(ROUNDS)))
