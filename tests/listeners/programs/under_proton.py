import json
import os
import sys

import torch

from compat_nvtx import NVTXRangeDecorator as R


@torch.compile(backend="aot_eager", fullgraph=True)
def model(x):
    with R("compiled", color="red"):
        return x @ x


def step():
    with R("step"):
        model(torch.eye(2))


def paths(node, above=()):
    for child in node["children"]:
        yield "/".join(path := (*above, child["frame"]["name"]))
        yield from paths(child, path)


step()
import triton.profiler as proton
from triton._C.libproton import proton as native

with R("open before"):
    session = native.start("profile", "shadow", "tree", "instrumentation", "cuda")
    proton.flags.flags.profiling_on = True
match sys.argv[1]:
    case "in a scope":
        with proton.scope("theirs"):
            step()
    case "backward":
        with R("forward"):
            loss = torch.ones(2, requires_grad=True).sum()
        loss.backward()
    case "across the activation":
        proton.deactivate(session)
        with R("across"):
            proton.activate(session)
        step()
    case "through NVTX":
        from compat_nvtx.listeners.nvtx import events

        events.nvtx_package = lambda: None
        os.environ["NVTX_INJECTION64_PATH"] = os.devnull
        events.tool.look()
        with proton.scope("theirs"):
            step()
proton.finalize()
print(json.dumps(list(paths(json.load(open("profile.hatchet"))[0]))))
