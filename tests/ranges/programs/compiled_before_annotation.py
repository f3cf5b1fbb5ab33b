import pickle

import torch
from ranges.test_modules import Block, X

from compat_nvtx import annotate_modules, timing

model = torch.nn.Sequential(Block(), Block())
for block in model:
    block.compile(backend="eager")
model(X)
own, stored = model[0]._compiled_call_impl, pickle.dumps(model)
with annotate_modules(model), annotate_modules(model):
    model(X)
    assert pickle.dumps(model) == stored
assert model[0]._compiled_call_impl is own
model(X)
print(*(f"{row.path[-1]}:{row.count}" for row in timing.report()))
