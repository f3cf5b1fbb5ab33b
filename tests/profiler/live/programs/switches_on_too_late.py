import os
import sys

import torch

import compat_nvtx as c

use, variable = sys.argv[1:]
if use != "start":
    os.environ[variable] = "1"
match use:
    case "with":
        with c.NVTXRangeDecorator("a"):
            pass
    case "modules":
        c.annotate_modules(torch.nn.ReLU())
        os._exit(0)
    case "patch":
        c.patch_nvtx()
        os._exit(0)
    case "start and switch":
        from compat_nvtx import timing

        timing.start()
        timing.report()
    case "start":
        from compat_nvtx import timing

        timing.start()
        timing.start()
    case "compile":
        torch.compile(lambda x: c.NVTXRangeDecorator("a")(abs)(x), backend="eager")(torch.ones(1))
        os._exit(0)
