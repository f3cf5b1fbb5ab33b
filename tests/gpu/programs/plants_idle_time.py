"""Write a trace for each planted cause of idle time. With an argument, run a job that syncs that often."""

import sys
import time

import torch
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint

from support.simulated_gpu import control

x, on_host = torch.ones(8, device="cuda"), torch.ones(1 << 26)


def load_batch():
    time.sleep(0.05)


def slow_loader():
    with record_function("load"):
        load_batch()
    with record_function("model"):
        x.add_(1)


def read_loss():
    return x.sum().item()


def item():
    """Without the sync, the kernel would hide the logging."""
    with record_function("model"):
        control.launch(100)
    with record_function("metrics"):
        read_loss()
    with record_function("log"):
        time.sleep(0.05)
        x.add_(1)


def upload():
    return on_host.to("cuda")


def blocking_copy():
    with record_function("upload"):
        upload()
    with record_function("model"):
        x.add_(1)


def tiny_kernels():
    with record_function("model"), control.choosing_durations(lambda *_: 0.001):
        for _ in range(500):
            x.add_(1)


def busy():
    with record_function("model"):
        control.launch(200)


def checkpointed():
    y = torch.ones(256, 256, device="cuda", requires_grad=True)
    for number in 1, 2:
        with torch.device("cuda"):
            up, down = torch.nn.Linear(256, 256 * number**3), torch.nn.Linear(256 * number**3, 256)
        with record_function(f"layer{number}"):
            y = checkpoint(torch.nn.Sequential(up, torch.nn.GELU(), down), y, use_reentrant=False)
    y.sum().backward()


def trace(step):
    plan = torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1)
    with torch.profiler.profile(
        schedule=plan,
        with_stack=True,
        record_shapes=step is checkpointed,
        on_trace_ready=lambda p: p.export_chrome_trace(f"{step.__name__}.json"),
    ) as profiler:
        for _ in range(4):
            step()
            profiler.step()


def train(syncs):
    model = torch.nn.Linear(4096, 4096, device="cuda", dtype=torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    batch = torch.ones(4096, 4096, device="cuda", dtype=torch.bfloat16)
    for _ in range(14):
        load_batch()
        loss = model(batch).sum()
        loss.backward()
        optimizer.step()
        for _ in range(syncs):
            loss.item()


if sys.argv[1:]:
    train(int(sys.argv[1]))
else:
    for each in (slow_loader, item, blocking_copy, tiny_kernels, busy, checkpointed):
        trace(each)
