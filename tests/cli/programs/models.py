import os
import time

import torch

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator

print("noise")
X = (torch.ones(2, 2),)


def annotated(x, scale):
    with NVTXRangeDecorator("a"):
        return x.sin() * scale


def noisy(x):
    x = x.sin()
    os.write(1, b"more noise")
    return x.cos()


class Counting(torch.nn.Module):
    mode = "a"

    def forward(self, x):
        self.mode += "a"
        return x + len(self.mode)


@torch.compiler.disable
def experts(x):
    for _ in range(int(os.environ["EXPERTS"])):
        x = x @ x
    return x


def counting():
    return Counting(), X


def mixture():
    return (lambda x: experts(x.sin()).cos()), X


def clean():
    return annotated, X, {"scale": 2}


def broken():
    return noisy, X


def uneven():
    return (lambda x: x + 1 + 1) if compat_nvtx.IMPLEMENTATION == "live" else (lambda x: x + 1), X


def raises():
    raise KeyError("no weights")


def wrong():
    return noisy


def crashes():
    os.abort()


def hangs():
    time.sleep(600)
