"""Each way to annotate: a function of a name that returns a context manager and decorator."""

import contextlib

import torch

import compat_nvtx
from compat_nvtx.listeners.nvtx.events import nvtx_package

nvtx = nvtx_package()

NONE, OURS, CLASS, GENERATOR = (
    "no annotation",
    "compat_nvtx on",
    "compat_nvtx off, class",
    "compat_nvtx off, generator",
)
TORCH, NVTX, RECORD = "torch.cuda.nvtx.range", "nvtx.annotate", "record_function"
FROM_C, MODULES = "a push and a pop from C", "compat_nvtx on, annotate_modules"
NSYS = "nsys --pytorch=functions-trace"
NO_OP, SKIP = "@contextmanager no-op", "skip while compiling"


@contextlib.contextmanager
def no_op(name):
    yield


# A CPU build's torch.cuda.nvtx raises.
_real_range = torch.cuda.nvtx.range if torch.version.cuda else nvtx and nvtx.annotate


def skip_while_compiling(name):
    return contextlib.nullcontext() if torch.compiler.is_compiling() else _real_range(name)


def peers():
    """Those that can run in this process. The switch decides which of ours."""
    if compat_nvtx.IMPLEMENTATION == "live":
        ours = {OURS: compat_nvtx.NVTXRangeDecorator}
    else:
        ours = {CLASS: compat_nvtx.NullContextDecoratorCompat, GENERATOR: compat_nvtx.nullcontext_decorator}
    return {
        NONE: None,
        **ours,
        **({TORCH: torch.cuda.nvtx.range} if torch.version.cuda else {}),
        **({NVTX: nvtx.annotate} if nvtx else {}),
        RECORD: torch.profiler.record_function,
        NO_OP: no_op,
        SKIP: skip_while_compiling,
    }
