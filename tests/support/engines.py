"""Models for Torch-TensorRT. It has no converter for ``lgamma``."""

import torch
from torch import nn

from compat_nvtx import NVTXRangeDecorator

TOKENS = torch.linspace(0.1, 1, 2 * 16 * 64).view(2, 16, 64)


class Block(nn.Module):
    """TensorRT fuses all of it into one layer."""

    def __init__(self, annotate=NVTXRangeDecorator):
        super().__init__()
        self.annotate = annotate
        self.norm, self.qkv = nn.LayerNorm(64), nn.Linear(64, 192)
        self.up, self.down = nn.Linear(64, 256), nn.Linear(256, 64)

    def forward(self, x):
        with self.annotate("block"):
            with self.annotate("norm"):
                h = self.norm(x)
            with self.annotate("attention"):
                q, k, v = self.qkv(h).chunk(3, -1)
                x = x + (q @ k.transpose(-1, -2)).softmax(-1) @ v
            with self.annotate("up"):
                h = self.up(x).relu()
            with self.annotate("down"):
                return x + self.down(h)


def six_ops(x):
    return x.sin().cos().tanh().exp().sigmoid().neg()


class Split(nn.Module):
    """Two engines, with an op between them. The last op is too few for a third."""

    def forward(self, x):
        with NVTXRangeDecorator("body"):
            with NVTXRangeDecorator("a"):
                x = six_ops(x)
            with NVTXRangeDecorator("b"):
                x = x.abs()
            with NVTXRangeDecorator("gate"):
                x = x.lgamma()
            with NVTXRangeDecorator("c"):
                x = six_ops(x)
        with NVTXRangeDecorator("head"):
            return x.abs().lgamma().relu()


class Gate(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.act, self.breaks = nn.ReLU(), breaks

    def forward(self, x):
        if self.breaks:
            torch._dynamo.graph_break()
        return self.act(x).lgamma()


class Bare(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.layers = nn.ModuleList([nn.Sequential(nn.Tanh(), nn.Sigmoid()), Gate(breaks)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x)).neg()
