import re
import sys

import torch
from torch.testing._internal.common_methods_invocations import op_db

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

multiplies, moves = re.compile(sys.argv[1]), re.compile("interpolate|upsample|fftshift|lu_unpack")
with timing.costs():
    for op in op_db:
        if multiplies.search(op.name) and not moves.search(op.name) and torch.float32 in op.dtypes:
            samples = [each for each in op.sample_inputs("cpu", torch.float32) if torch.is_tensor(each.input)]
            for each in sorted(samples, key=lambda each: -each.input.numel())[:3]:
                with R(op.name):
                    op(each.input, *each.args, **each.kwargs)
rows = timing.report()
print(len(rows), *(row.path[0] for row in rows if row.flops == 0 or row.measured is None))
