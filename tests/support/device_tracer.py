"""A GPU as torch's real profiler hears of one: from CUDA's allocator, and from a tracer inside Kineto."""

import ctypes
import subprocess
from pathlib import Path

import torch

TORCH_FOLDER = Path(torch.__file__).parent
_INT = ctypes.c_int64


def build(folder):
    include, libraries, built = TORCH_FOLDER / "include", TORCH_FOLDER / "lib", folder / "tracer.so"
    command = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{include}", f"-I{include / 'kineto'}"]
    linking = [f"-L{libraries}", "-ltorch_cpu", f"-Wl,-rpath,{libraries}", "-o", built]
    subprocess.run([*command, Path(__file__).with_suffix(".cpp"), *linking], check=True)
    return built


def plug_in(built, board):
    """For the rest of the process."""
    from compat_nvtx.internals import op_recorder

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):  # which starts Kineto
        pass
    tracer = ctypes.CDLL(str(built))
    tracer.now.restype = _INT
    tracer.give_kernel.argtypes = [ctypes.c_char_p, ctypes.c_char_p, _INT]
    tracer.launch.argtypes = [ctypes.c_char_p, _INT]
    tracer.note_overhead.argtypes = tracer.note_other_threads_call.argtypes = [_INT, _INT]
    tracer.plug_in()
    op_recorder.has_started = lambda: True
    torch.cuda.get_device_name = lambda *_: board
    return tracer


def allocate(address, size, in_all, device=0):
    """Tell the profiler what CUDA's allocator would. A size below zero frees the block."""
    library = ctypes.CDLL(str(TORCH_FOLDER / "lib" / "libc10.so"))
    report = library._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
    report.argtypes = [ctypes.c_void_p, _INT, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_uint16]
    report(address, size, in_all, in_all, 1 | device << 8)
