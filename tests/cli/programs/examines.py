import sys

import torch

torch.version.cuda = "12.0"
if sys.argv[1] == "no package":
    sys.modules["nvtx"] = None
elif sys.argv[1] == "ROCm":
    torch.version.hip = "7"
from compat_nvtx.check.installation import examine
from compat_nvtx.profiler import machine

machine.run_probe = lambda *_, **__: []
print(examine()["emits_through"])
