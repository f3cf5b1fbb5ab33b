import cloudpickle
import torch

from compat_nvtx import NVTXRangeDecorator as R


class Model(torch.nn.Module):
    kept = R("kept")

    @R("forward")
    def forward(self, x):
        with R("inner"):
            x = x + 1
            torch._dynamo.graph_break()
            return x * 2


cloudpickle.dump(Model(), open("model", "wb"))
