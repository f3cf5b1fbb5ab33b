import sys

import torch

from compat_nvtx import NVTXRangeDecorator, timing

NVTXRangeDecorator("a")(torch.compile(torch.sin, backend="eager"))(torch.ones(8, 8))
timing.print_report()
print([name for name in sys.modules if "costing" in name or name.endswith("op_costs")])
