import sys

import torch

from compat_nvtx import NVTXRangeDecorator as R


def model(x):
    with R("a"):
        return x + 1


torch.compile(model, backend="aot_eager")(torch.ones(1))
owners = [module for name, module in sys.modules.items() if name.startswith("torch._")]
owners += [each for module in owners for each in vars(module).values() if type(each) is type]
functions = [each for owner in owners for each in vars(owner).values() if type(each) is type(model)]
print(any("compat_nvtx" in function.__code__.co_filename for function in functions))
