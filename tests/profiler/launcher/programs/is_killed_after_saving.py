"""Makes as many calls as the argument says, and kills itself once a saved record has all of them."""

import os
import signal
import sys
import time

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

calls = int(sys.argv[1])
for _ in range(calls - 1):
    with R("early"):
        pass
with R("last"):
    pass
while not (os.path.exists("t.json") and sum(row.count for row in timing.read_json("t.json")) == calls):
    time.sleep(0.05)
os.kill(os.getpid(), signal.SIGKILL)
