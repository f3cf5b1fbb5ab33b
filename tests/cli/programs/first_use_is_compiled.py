import importlib
import os
import sys

importlib.import_module(sys.argv[1])
os.environ["ENABLE_NVTX_DECORATOR"] = "x"
import torch

import compat_nvtx


def model(x):
    with compat_nvtx.NVTXRangeDecorator("inner"):
        return x.sin()


graphs = []


def backend(graph, _):
    graphs.append(len(graph.graph.nodes))
    return graph


torch.compile(model, backend=backend, fullgraph=True)(torch.ones(2))
ours = [finder for finder in sys.meta_path if type(finder).__module__.startswith("compat_nvtx")]
print(graphs, compat_nvtx.IMPLEMENTATION == "live", bool(ours))
