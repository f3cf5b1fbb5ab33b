"""How much memory is in use now, cheaply enough to ask after each range."""

import ctypes
import functools
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ....internals.cuda import devices_with_a_context
from ....util.signals import ignoring

_PROBE_BYTES = 1 << 20


class Allocated(NamedTuple):
    now: int
    peak: int
    """Since the program last reset it."""


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()
    )


def of_cuda() -> Allocated | None:
    """That of the fullest device. Programs read and reset the peak themselves, so we never reset it."""
    readings = []
    for device in devices_with_a_context():
        with ignoring(RuntimeError, KeyError, AttributeError):
            allocated = torch.cuda.memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]
            readings.append(Allocated(allocated["current"], allocated["peak"]))
    return max(readings, key=lambda reading: reading.peak, default=None)


def of_cpu() -> int | None:
    """It counts more than tensors, so only its changes tell something."""
    gauge = _cpu_gauge()
    return None if gauge is None else gauge()


@functools.cache
def _cpu_gauge() -> Callable[[], int] | None:
    """The resident size is far noisier than glibc's count, but torch may use another allocator."""
    with ignoring(OSError, AttributeError, TypeError):
        mallinfo: Any = ctypes.PyDLL(None).mallinfo2
        mallinfo.restype = _MallocInfo

        def allocated() -> int:
            info = mallinfo()
            return int(info.uordblks + info.hblkhd)

        before = allocated()
        probe = torch.UntypedStorage(_PROBE_BYTES, device="cpu")  # type: ignore[no-untyped-call]
        if allocated() - before >= probe.nbytes() / 2:
            return allocated
    return resident if resident() else None


def resident() -> int:
    """The process's memory, without that of files. 0 where the system does not tell."""
    with ignoring(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        _, in_all, of_files, *_ = map(int, file.read().split())
        return (in_all - of_files) * mmap.PAGESIZE
    return 0
