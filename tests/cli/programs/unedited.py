import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2))

    def forward(self, x):
        with torch.cuda.nvtx.range("theirs"):
            return self.body(x)


class Whole(Net):
    pass


class Inlined(Net):
    pass


inlined = Inlined()
options = {"backend": "aot_eager", "fullgraph": True}
for model in (Net(), torch.compile(Whole(), **options), torch.compile(lambda x: inlined(x), **options)):
    model(torch.ones(2)), model(torch.ones(2))
