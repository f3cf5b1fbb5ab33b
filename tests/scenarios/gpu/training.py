"""``training.py WAY DEVICE [trace]`` trains three layers, and prints what CUDA has seen of that.

It knows nothing of compat_nvtx.
"""

import json
import os
import sys

import torch
import torch.distributed
from torch.utils.checkpoint import checkpoint

from support.simulated_gpu import control

WAY, DEVICE, *OPTIONS = sys.argv[1:]
WIDTH = 32 if DEVICE == "cpu" else 4096
DTYPE = torch.float32 if DEVICE == "cpu" else torch.bfloat16
STEPS = 8


class Model(torch.nn.Module):
    def __init__(self, devices):
        super().__init__()
        self.devices = devices
        self.layers = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH, device=device, dtype=DTYPE), torch.nn.GELU())
            for device in devices
        )

    def forward(self, x):
        for layer, device in zip(self.layers, self.devices, strict=True):
            x = checkpoint(layer, x, use_reentrant=False) if WAY == "checkpointed" else layer(x.to(device))
        return x


def as_it_trains(model):
    if WAY == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, init_sync=False)  # that needs arithmetic
    if WAY == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        for module in (*model.layers, model):
            fully_shard(module)
    if WAY in ("compiled", "reduce-overhead"):
        return torch.compile(model, mode=None if WAY == "compiled" else WAY)
    return model


def captured(step):
    """Warm the step up on a side stream and capture it, as torch's manual shows."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def what_cuda_has_seen():
    seen = {"peak": max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count())))}
    if torch.distributed.is_initialized():
        del seen["peak"]  # it depends on when NCCL's watchdog thread lets go of a collective's tensors
    if control.IS_LOADED:
        seen["contexts"] = control.contexts()
        for name in ("captures", "device_waits", "illegal_calls", "blas_handles"):
            seen[name] = getattr(control.counters(), name)
    return seen


def main():
    if WAY in ("ddp", "fsdp2"):
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("nccl")
    devices = ["cuda:0", "cuda:1", "cuda:1"] if WAY == "two-devices" else [DEVICE] * 3
    model = as_it_trains(Model(devices))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    x = torch.ones(2 * WIDTH, WIDTH, device=devices[0], dtype=DTYPE)

    def train():
        model(x).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    step = captured(train) if WAY == "captured" else train
    for _ in range(STEPS):
        step()
    if "trace" in OPTIONS:
        with torch.profiler.profile(record_shapes=True, profile_memory=True) as profiler:
            step()
        profiler.export_chrome_trace("trace.json")
    if DEVICE != "cpu":
        sys.stdout.write(json.dumps(what_cuda_has_seen()) + "\n")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
