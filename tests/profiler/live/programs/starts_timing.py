from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

timing.start()
with R("a"):
    pass
