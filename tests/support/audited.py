"""Models for the audit. A comment marks each line that a finding must name."""

import contextlib
import time

import nvtx
import torch
from torch import nn

from compat_nvtx import NVTXRangeDecorator

X = torch.ones(2, 2)


def line_of(marker):
    with open(__file__, encoding="utf-8") as file:
        return next(number for number, line in enumerate(file, 1) if line.rstrip().endswith(f"# {marker}"))


def clean(x):
    with NVTXRangeDecorator("a"):
        return (x.sin() @ x).cos()


def torch_range(x):
    x = x.sin()
    with torch.cuda.nvtx.range("a"):  # torch range
        x = x @ x
    return x.cos()


def nvtx_range(x):
    x = x.sin()
    with nvtx.annotate("a", "red"):  # nvtx range
        x = x @ x
    return x.cos()


def torch_markers(x):
    torch.cuda.nvtx.range_push("a")
    x = x @ x
    torch.cuda.nvtx.range_pop()
    return x.cos()


@torch.cuda.nvtx.range("helper")  # torch decorator
def decorated_helper(x):
    return x @ x


def torch_decorator(x):
    return decorated_helper(x.sin()).cos()


@nvtx.annotate("helper")  # nvtx decorator
def annotated_helper(x):
    return x @ x


def nvtx_decorator(x):
    return annotated_helper(x.sin()).cos()


class Nothing:
    def __enter__(self):
        pass

    def __exit__(self, *exception):
        pass


def no_op_context(x):
    with Nothing():  # no-op context
        x = x.sin()
        torch._dynamo.graph_break()  # break in no-op context
        return x.cos()


@contextlib.contextmanager
def measured(name):
    start = time.perf_counter()
    yield
    print(name, time.perf_counter() - start)


def home_made(x):
    x = x.sin()
    with measured("a"):  # home made
        return x @ x


def timer(x):
    x = x.sin()
    start = time.perf_counter()  # timer
    return x.cos(), start


def break_first(x):
    print(end="")  # break first
    return x.sin()


class Block(nn.Module):
    def forward(self, x):
        x = x.sin()
        print(end="")  # block
        return x.cos()


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(24))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def hooked():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    names = {id(layer): "layer" for layer in model}

    def hook(module, args):
        torch.cuda.nvtx.range_push(names[id(module)])  # hook

    for layer in model:
        layer.register_forward_pre_hook(hook)
    return model


@NVTXRangeDecorator("outer")
def item_in_range(x):
    with NVTXRangeDecorator("inner"):
        x = x.sin()
        if x.sum().item() > 0:  # item
            x = x + 1
    return x.cos()


def branch(x):
    x = x.sin()
    return x + 1 if x.sum() > 0 else x


pop = getattr(getattr(torch._C, "_nvtx", None), "rangePop", None)


def native(x):
    x = x.sin()
    torch._C._nvtx.rangePushA("a")
    x = x @ x
    pop()
    return x.cos()


def branch_in_loop(x):
    for _ in range(2):
        if x.sum() > 0:  # branch in loop
            x = x + 1
    return x


def f_string(x, step):
    with NVTXRangeDecorator(f"step {step}"):  # f-string
        return x.sin()


def specialised(x, mode):
    return x + len(mode)


KEPT = NVTXRangeDecorator("kept")


def kept(x):
    with KEPT:  # kept
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()
