"""Run a backward pass on another thread than its caller's, as a GPU does, on any build of torch."""

import torch


class _Reenters(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, action):
        ctx.action = action
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            ctx.action()
        return gradient, None


def backward_on_autograds_thread(loss, depth=61):
    """As on CUDA. On a CPU, autograd takes a thread of its own for a pass that is nested in 60 others."""
    if depth == 0:
        return loss.backward()
    x = torch.ones((), requires_grad=True)
    return _Reenters.apply(x, lambda: backward_on_autograds_thread(loss, depth - 1)).backward()
