import nvtx

import compat_nvtx as c

with c.NVTXRangeDecorator("a"):
    c.mark("b")
    nvtx.mark("control")
