import sys
import time

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

R(sys.argv[1])(print)(flush=True)
if sys.argv[1] == "train":
    timing.step(), timing.step()
    time.sleep(2.5)  # until it has saved a record
    print(flush=True)
    time.sleep(600)
