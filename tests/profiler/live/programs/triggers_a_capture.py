import sys

import nvtx

import compat_nvtx as c

c.mark("before")
match sys.argv[1]:
    case "with":
        with c.NVTXRangeDecorator("go"):
            c.mark("inside")
    case "decorator":
        c.NVTXRangeDecorator("go")(lambda: c.mark("inside"))()
    case "patched":
        c.patch_nvtx()
        with nvtx.annotate("go"):
            c.mark("inside")
