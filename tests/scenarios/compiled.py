"""Ranges in compiled code, for test_compiled_ranges.py. Each scenario's record is its last calls only."""

import contextlib
import os
import tempfile
from unittest import mock

import torch
from torch import nn
from torch._inductor.select_algorithm import extern_kernels
from torch.utils.checkpoint import checkpoint

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, mark, range_pop, range_push
from support.scenario import begin, main, scenario

BACKEND = os.environ.get("BACKEND", "inductor")
TRICKY = "it's \"a\" \\ {b} %s\n# é '''; import os"


def square(size=16, grad=False):
    return torch.randn(size, size, requires_grad=grad)


def run(name, function, *args, calls=1, backward=False, fullgraph=True, **options):
    compiled = torch.compile(function, backend=BACKEND, fullgraph=fullgraph, **options)
    for count in (1, calls):
        begin(name)
        for _ in range(count):
            result = compiled(*args)
            if backward:
                result.sum().backward()
    return compiled


@torch.library.custom_op("scenario::probe", mutates_args=())
def probe(x: torch.Tensor, name: str) -> torch.Tensor:
    """A kernel that shows where it ran."""
    mark(name)
    if name == "raises":
        raise KeyError(name)
    return x.clone()


probe.register_fake(lambda x, name: torch.empty_like(x))


@scenario
def nesting():
    @R("helper")
    def helper(x):
        return probe(x, "in helper")

    @R("root")
    def model(x):
        x = probe(x, "before")
        for _ in range(2):
            with R("block"):
                with R(TRICKY, color="red", domain="mine", category="compute", payload=3):
                    x = x @ x
                x = helper(x)
        range_push("pushed")
        x = x @ x
        range_pop()
        return probe(x, "after")

    run("nesting", model, square(), calls=3)


@scenario
def matmuls():
    def model(x):
        with R("light"):
            x = x @ x
        with R("heavy"):
            for _ in range(10):
                x = x @ x
        return x

    mm = extern_kernels.mm
    with mock.patch.object(
        extern_kernels, "mm", lambda *args, **kwargs: (mark("mm"), mm(*args, **kwargs))[1]
    ):
        run("matmuls", model, torch.eye(16))


@scenario
def fusion():
    def model(x, bias):
        with R("block"):
            with R("matmul"):
                x = x @ x
            with R("bias"):
                x = x + bias
            x = probe(x, "boundary")
            with R("sin"):
                x = x.sin()
            with R("cos"):
                x = x.cos()
            x = probe(x, "boundary")
            with R("view"):
                x = x.t()
            with R("exp"):
                x = x.exp()
            x = probe(x, "boundary")
            with R("tanh"):
                x = x.tanh()
        return x + 1

    run("fusion", model, square(), torch.ones(16))


@scenario
def backward():
    def model(x, w):
        with R("block"):
            with R("first"):
                x = x @ w
            with R("second"):
                return x @ w.detach()

    run("backward", model, square(), square(grad=True), backward=True, calls=2)


@scenario
def changing_names():
    def model(x, step):
        with R("step {}", step):
            x = x @ x
        with R("size {}", x.shape[0]):
            return x @ x

    compiled = torch.compile(model, backend=BACKEND, fullgraph=True, dynamic=True)
    compiled(square(4, grad=True), 0).sum().backward()
    begin("changing_names")
    first, second = compiled(square(5, grad=True), 1), compiled(square(6, grad=True), 2)
    first.sum().backward()
    second.sum().backward()


@scenario
def graph_break():
    def model(x, step):
        with R("step {}", step):
            x = probe(x, "first")
            torch._dynamo.graph_break()
            with R("inner"):
                x = probe(x, "second")
                torch._dynamo.graph_break()
                x = probe(x, "third")
        range_push("pushed")
        x = probe(x, "fourth")
        torch._dynamo.graph_break()
        x = probe(x, "fifth")
        range_pop()
        return probe(x, "outside")

    compiled = run("graph_break", model, square(), 1, fullgraph=False)
    begin("graph_break")
    compiled(square(), 2)


@scenario
def raising_kernel():
    def model(x):
        with R("outer"), R("inner"):
            return probe(x, "raises")

    with contextlib.suppress(KeyError):
        torch.compile(model, backend=BACKEND, fullgraph=True)(square())
    mark("after")


@scenario
def generator():
    @R("generator")
    def parts(x):
        yield probe(x, "produced")

    @R("kept")
    def model(x):
        for part in parts(x):
            x = probe(part, "consumed")
        return x

    run("generator", model, square())


@scenario
def cond():
    def taken(x):
        with R("taken"):
            return x @ x

    def model(x):
        with R("outer"):
            x = torch.cond(x.sum() > 0, taken, lambda x: x.cos(), (x,))
        return probe(x, "after")

    run("cond", model, torch.ones(4, 4))


@scenario
def checkpointed():
    def part(x):
        with R("inner"):
            return (x @ x) @ x

    def model(x):
        with R("outer"):
            return checkpoint(part, x, use_reentrant=False)

    run("checkpointed", model, square(grad=True), backward=True)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        with R("cube"):
            return x @ x

    @staticmethod
    def backward(ctx, grad):
        with R("by hand"):
            return grad @ ctx.saved_tensors[0]


@scenario
def autograd_function():
    def model(x):
        with R("outer"):
            return Cube.apply(x)

    run("autograd_function", model, square(grad=True), backward=True)


def blocks(count=3, width=16):
    return nn.Sequential(*(Block(width) for _ in range(count)))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width, bias=False)

    def forward(self, x):
        return self.linear(x)


class Stack(nn.ModuleList):
    def __init__(self, width):
        super().__init__(blocks(3, width))

    def forward(self, x):
        for block in self:
            x = block(x)
        return x


@scenario
def modules_whole():
    model = blocks(2)
    compiled = run("modules_before", model, square())
    with annotate_modules(compiled), annotate_modules(model):
        begin("modules_whole")
        compiled(square())
    begin("modules_removed")
    compiled(square())


@scenario
def modules_one_by_one():
    model = blocks()
    annotate_modules(model, exclude="1.*")
    for block in model:
        block.compile(backend=BACKEND, fullgraph=True)
    for _ in range(2):
        begin("modules_one_by_one")
        model(square(grad=True)).sum().backward()


@scenario
def ddp():
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
        model = Stack(600)  # a bucket for each block, so that Dynamo splits the graph
        annotate_modules(model, depth=1)
        parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
        run("ddp", parallel, square(600), backward=True, fullgraph=False)
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    main()
