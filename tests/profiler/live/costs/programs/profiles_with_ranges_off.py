import sys

import torch

from compat_nvtx import NVTXRangeDecorator, timing
from compat_nvtx.internals import patches


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)

    def forward(self, x):
        with NVTXRangeDecorator("mine"):
            return self.layer(x)


model, x = Model(), torch.ones(4, 8)
if sys.argv[1] == "compiled":
    model = torch.compile(model, backend="aot_eager", fullgraph=True)
expected = model(x)
assert not patches.installed()
report = timing.profile(model, x, calls=2)
assert {row.path: row.flops for row in report.rows} == {("Model",): 128, ("Model", "layer"): 128}
assert torch.equal(model(x), expected)
print(report)
