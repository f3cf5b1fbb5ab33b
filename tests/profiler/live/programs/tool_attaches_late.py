import os

import torch  # noqa: F401  (while the variable is still set)

path = os.environ.pop("NVTX_INJECTION64_PATH")
import compat_nvtx as c

decorated = c.NVTXRangeDecorator("decorated")(lambda: c.mark("here"))
os.environ["NVTX_INJECTION64_PATH"] = path
decorated()
