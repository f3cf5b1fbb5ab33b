"""Prints all that a script can see of how it was started, before and after it imports torch."""

import atexit
import os
import signal
import sys
import threading

import __main__

OURS = ("COMPAT_NVTX_", "ENABLE_NVTX_DECORATOR", "PYTHONPATH")


def look(moment):
    first_free = os.open(os.devnull, os.O_RDONLY)
    os.close(first_free)
    seen = {
        "argv": (sys.argv, sys.orig_argv, sys.executable),
        "path": (sys.path, os.getcwd(), getattr(sys.modules.get("sitecustomize"), "__file__", None)),
        "flags": (sys.flags, sys.warnoptions, sys._xoptions, __debug__, sys.stdout.write_through),
        "main": (sorted(vars(__main__)), __file__, __package__, __spec__ and __spec__.name),
        "variables": sorted(item for item in os.environ.items() if not item[0].startswith(OURS)),
        "descriptors": (first_free, os.fstat(int(os.environ["PASSED"])).st_ino),
        "signals": [str(signal.getsignal(each)) for each in signal.Signals],
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "threads": [each.name for each in threading.enumerate()],
        "hooks": (sys.gettrace(), sys.getprofile(), sys.excepthook is sys.__excepthook__),
        "loaded": sorted({"torch", "torch._dynamo", "torch._inductor"} & set(sys.modules)),
    }
    for name, value in seen.items():
        print(moment, name, value)


look("at the start")
os.environ["OMP_NUM_THREADS"] = "3"
atexit.register(lambda: print("at exit", __main__.__file__ if "__file__" in vars(__main__) else None))

import gc  # noqa: E402
import weakref  # noqa: E402

import torch  # noqa: E402


def use_a_model():
    model = torch.nn.Linear(2, 2)
    model(torch.ones(2)).sum().backward()
    weight = weakref.ref(model.weight)
    del model
    gc.collect()
    print("freed", weight() is None)


look("with torch")
use_a_model()
print("threads", torch.get_num_threads())
print("input", sys.stdin.read(), "own module", __import__("statistics").__file__)
raise LookupError("the end")
