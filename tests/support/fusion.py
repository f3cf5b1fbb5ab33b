"""Compile with Inductor, and note what its scheduler fused."""

import contextlib
import dataclasses
from unittest import mock

import torch
from torch._inductor import scheduler

from compat_nvtx import annotate_modules


@dataclasses.dataclass
class Compiled:
    fused: list
    """Each kernel in launch order: the operations in it, and the ops that they came from."""
    results: list


def compile_and_watch(build, *, annotate, train=False, forward=lambda model, x: model(x)):
    torch._dynamo.reset()
    torch.manual_seed(0)
    model, x = build()
    fused, visit = [], scheduler.Scheduler.enter_context

    def watch(owner, kernel):
        parts = kernel.get_nodes()
        origins = sorted(origin.name for part in parts for origin in part.node.get_origins())
        fused.append(([part.get_name() for part in parts], origins))
        return visit(owner, kernel)

    with (
        annotate_modules(model) if annotate else contextlib.nullcontext(),
        mock.patch.object(scheduler.Scheduler, "enter_context", watch),
        torch._inductor.config.patch(fx_graph_cache=False),
        torch.set_grad_enabled(train),
    ):
        output = forward(torch.compile(model, fullgraph=True), x)
        gradients = torch.autograd.grad(output.square().sum(), list(model.parameters())) if train else ()
    return Compiled(fused, [output, *gradients])
