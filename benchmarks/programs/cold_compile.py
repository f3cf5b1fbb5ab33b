"""Print the time of a cold compile over the same without the time of writing the facts of its kernels.

Two compilations differ by more than the facts cost, so their time is read inside one.
"""

import time

import torch
import transformers

import compat_nvtx
from compat_nvtx.compiler.backends import inductor
from compat_nvtx.compiler.plan import traced_lines

spent = []


def timed(function):
    def call(*args):
        start, result = time.perf_counter(), function(*args)
        spent.append(time.perf_counter() - start)
        return result

    return call


inductor.write_facts, traced_lines.note = timed(inductor.write_facts), timed(traced_lines.note)
model = transformers.GPT2Model(transformers.GPT2Config(n_layer=6, use_cache=False)).eval()
compat_nvtx.annotate_modules(model)
torch.compile(torch.sin)(torch.ones(1)), spent.clear()
start = time.perf_counter()
with torch.no_grad():
    torch.compile(model)(torch.ones(1, 32, dtype=torch.long))
whole = time.perf_counter() - start
print(whole / (whole - sum(spent)))
