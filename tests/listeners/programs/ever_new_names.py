import gc
import sys

from compat_nvtx import NVTXRangeDecorator as R


def blocks_after(names):
    for i in names:
        with R(f"name {i}"), R("name {}", -i, color="red"):
            pass
    gc.collect()
    return sys.getallocatedblocks()


assert abs(blocks_after(range(40_000)) - blocks_after(range(40_000, 80_000))) < 1000
