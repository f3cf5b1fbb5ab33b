"""How the files here were made, at commit ceeadd2 on Python 3.11, once with ranges off and once on.

They hold what those of ``pickles-1`` hold, and the kinds of decorated callable that came after those.
"""

import pickle
import runpy
from pathlib import Path

import torch

from compat_nvtx import NVTXRangeDecorator as R

first = runpy.run_path("../pickles-1/make.py", run_name="__main__")
objects = {"function": R("function")(torch.nn.functional.relu), "braces": R("load {domain}")}
Path(f"{first['state']}-more.pickle").write_bytes(pickle.dumps(objects))
