import os
import sys

from compat_nvtx import NVTXRangeDecorator as R

with R("work"):
    getattr(os, sys.argv[1])("t.json")
