import sys

import bindings
import torch

calls = bindings.record_torchs_calls()
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.listeners.nvtx.emitters import MAX_CACHED_RANGES


def is_kept(number):
    with R("built {}", number):
        name = calls[-1][1]
    calls.clear()
    return sys.getrefcount(name) > 2


for i in range(MAX_CACHED_RANGES):
    assert is_kept(i)
assert not is_kept(-1)
torch.cuda.is_initialized = torch.cuda.is_current_stream_capturing = lambda: True
print(is_kept(-2))
