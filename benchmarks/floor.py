"""The least that a range can cost: a push with a registered name and a pop, from C."""

import ctypes
import shutil
import subprocess
import tempfile
import time

from compat_nvtx.compiler.plan.cpp import find_header

_SOURCE = """
#include <nvtx3/nvToolsExt.h>
void ranges(int count) {
    static nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    if (!event.messageType) {
        event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
        event.message.registered = nvtxDomainRegisterStringA(NULL, "a");
    }
    while (count--) {
        nvtxDomainRangePushEx(NULL, &event);
        nvtxDomainRangePop(NULL);
    }
}
"""


def timer_from_c(count):
    """A function that returns the seconds of one range, or None without NVTX's header and a compiler."""
    header = find_header()
    if header is None or not shutil.which("cc"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "cc",
            "-O2",
            "-shared",
            "-fPIC",
            f"-I{header.parents[1]}",
            "-xc",
            "-",
            "-o",
            f"{folder}/c.so",
        ]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        ranges = ctypes.CDLL(f"{folder}/c.so").ranges

    def timer():
        start = time.perf_counter()
        ranges(count)
        return (time.perf_counter() - start) / count

    return timer
