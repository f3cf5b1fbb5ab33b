"""Stand-ins for the NVTX bindings that an installation may have, and a use of every kind of event."""

import sys

import torch


def build_for_the_cpu():
    torch.version.cuda = torch.version.hip = None


def hide_the_nvtx_package():
    sys.modules["nvtx"] = None


def record_torchs_calls():
    """torch's bindings as a CUDA build has them with no profiler attached: each returns -1."""
    torch.version.cuda = "12.0"
    calls = []
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, lambda *args, name=name: calls.append((name, *args)) or -1)
    return calls


def use():
    import compat_nvtx as c

    for _ in range(2):
        with c.NVTXRangeDecorator("plain"), c.NVTXRangeDecorator("styled", color="red", domain="mine"):
            c.range_push("pushed")
            c.mark("mark")
            c.range_pop()
            c.range_end(c.range_start("started"))
