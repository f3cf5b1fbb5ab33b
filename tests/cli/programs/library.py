import torch


def layer(x):
    with torch.cuda.nvtx.range("a"):
        return x @ x
