"""Six steps of training, in the way that the argument names."""

import sys

import torch
from torch import nn
from torch.optim import SGD

first, second, x = nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(2)


def train(model, optimizer):
    model(x).sum().backward()
    optimizer.step()


class Subclass(SGD):
    def step(self):
        super().step()


a, b = SGD(first.parameters(), 0.1), SGD(second.parameters(), 0.1)
match sys.argv[1]:
    case "in turns":
        for _ in range(6):
            train(first, a), train(second, b)
    case "compiled, in turns":
        a.step, b.step = (torch.compile(each.step, backend="eager") for each in (a, b))
        for _ in range(6):
            train(first, a), train(second, b)
    case "one is rarer":
        for _ in range(2):
            train(second, b), [train(first, a) for _ in range(3)]
    case "one after the other":
        for pair in [(first, a)] * 3 + [(second, b)] * 3:
            train(*pair)
    case "a new one each time":
        for _ in range(6):
            train(first, SGD(first.parameters(), 0.1))
    case "a new one each time, and all are kept":
        kept = []
        for _ in range(6):
            kept.append(SGD(first.parameters(), 0.1))
            train(first, kept[-1])
    case "a subclass":
        a = Subclass(first.parameters(), 0.1)
        for _ in range(6):
            train(first, a)
    case "compiled whole":
        train = torch.compile(train, backend="eager")
        for _ in range(6):
            train(first, a)
