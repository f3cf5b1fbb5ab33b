"""Nanoseconds for an empty `with`, ours and its peers interleaved in one process.

python benchmarks/empty_range.py
"""

import statistics
import timeit

import nvtx
import torch

import compat_nvtx as c

g = dict(
    nvtx=nvtx,
    torch=torch,
    K=c.NullContextDecoratorCompat,
    G=c.nullcontext_decorator,
    R=c.NVTXRangeDecorator,
    A=nvtx.annotate,
    T=torch.cuda.nvtx.range,
)
names = "KGRA" + ("T" if torch.version.cuda else "")
t = {n: [] for n in names}
for _ in range(25):
    for n in names:
        t[n].append(timeit.timeit(f'with {n}("a"): pass', globals=g, number=5000) / 5000 * 1e9)
print({n: round(statistics.median(v)) for n, v in t.items()})
