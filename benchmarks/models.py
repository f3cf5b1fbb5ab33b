"""The models, with a range on each block, attention and MLP."""

import copy
import functools
import os

import torch
from torch import nn

DEVICE_VARIABLE = "BENCHMARK_DEVICE"
DEVICE = os.environ.get(DEVICE_VARIABLE) or ("cuda" if torch.cuda.is_available() else "cpu")
GPT, NARROW, CHAIN = "distilgpt2", "deep and narrow", "120 tiny matmuls in 180 ranges"


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attn = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x):
        x = x + self.attn(x)
        return x + self.mlp(x)


@functools.cache
def _bare(name):
    torch.manual_seed(0)
    if name == NARROW:
        return nn.Sequential(*(Block(16) for _ in range(32))).to(DEVICE), torch.randn(4, 16, device=DEVICE)
    import transformers

    # distilgpt2 is GPT-2 with six layers. A step takes as long with random weights, which need no network.
    model = transformers.GPT2Model(transformers.GPT2Config(n_layer=6, use_cache=False))
    return model.eval().to(DEVICE), torch.arange(32, device=DEVICE).reshape(1, 32)


@functools.cache
def _annotated_type(kind, make_range, name):
    def forward(self, *args, **kwargs):
        with make_range(name):
            return kind.forward(self, *args, **kwargs)

    # Dynamo caches by code object, and in a real model each class has its own.
    forward.__code__ = forward.__code__.replace(co_name=f"forward_{name}")
    return type(kind.__name__, (kind,), {"forward": forward})


def annotate(module, make_range, name):
    """As if its ``forward`` were written inside a ``with``."""
    module.__class__ = _annotated_type(type(module), make_range, name)


def build(name, make_range):
    """The model and its input. Every annotated copy shares the weights, so memory layout favours none."""
    bare, x = _bare(name)
    model = copy.deepcopy(bare, {id(tensor): tensor for tensor in (*bare.parameters(), *bare.buffers())})
    for block in (model.h if name == GPT else model) if make_range else ():
        for module, label in ((block, "block"), (block.attn, "attention"), (block.mlp, "mlp")):
            annotate(module, make_range, label)
    return model, x


def give_classes_of_their_own(model):
    """Or the twin, whose modules have the same classes, would be compiled as if it might have ranges."""
    subclass = functools.cache(lambda kind: type(kind.__name__, (kind,), {"__module__": kind.__module__}))
    for module in model.modules():
        module.__class__ = subclass(type(module))


def own_function(model):
    """``model`` behind a code object of its own, so that no call checks the guards of another's graphs."""

    def call(x):
        return model(x)

    call.__code__ = call.__code__.replace(co_name=f"call_{id(model)}")
    return call


def blocks_of_two(make_range):
    """60 blocks, each of two tiny matmuls with a range of their own."""

    def bare(x):
        for _ in range(120):
            x = x @ weight
        return x

    def annotated(x):
        for _ in range(60):
            with make_range("block"):
                with make_range("first"):
                    x = x @ weight
                with make_range("second"):
                    x = x @ weight
        return x

    weight = torch.eye(4, device=DEVICE)
    return annotated if make_range else bare, torch.ones(4, 4, device=DEVICE)


def chain(length, make_range):
    """``length`` tiny matmuls, each in a range."""

    def bare(x):
        for _ in range(length):
            x = x @ weight
        return x

    def annotated(x):
        for _ in range(length):
            with make_range("link"):
                x = x @ weight
        return x

    weight = torch.eye(4, device=DEVICE)
    return own_function(annotated if make_range else bare), torch.ones(4, 4, device=DEVICE)
