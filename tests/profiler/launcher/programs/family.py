import multiprocessing
import os
import subprocess
import sys
import time

from compat_nvtx import NVTXRangeDecorator as R


def work(name):
    with R(name):
        pass


if __name__ == "__main__":
    subprocess.run(
        [sys.executable, "-c", "import compat_nvtx as c; c.NVTXRangeDecorator('subprocess')(lambda: 0)()"]
    )
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.map(work, ["pool"] * 2)
            pool.apply_async(time.sleep, (600,))
            time.sleep(2.5)  # until the worker has saved its record
    if not os.fork():
        work("lost"), os._exit(0)
    os.wait()
    work("main")
