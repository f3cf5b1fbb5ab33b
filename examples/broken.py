"""A range of torch's that pushes the matmul out of the graph.

compat-nvtx audit examples/broken.py:build
"""

import torch


def model(x):
    x = x.sin()
    with torch.cuda.nvtx.range("matmul"):
        x = x @ x
    return x.cos()


def build():
    return model, (torch.ones(4, 4),)
