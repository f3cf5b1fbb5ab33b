"""Measure the peak CPU and GPU memory of a benchmark."""

import contextlib
import re
from pathlib import Path

import torch

_RESET_PEAK = "5"


def _started_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]


class PeakMemory:
    """The peak memory usage since this object was created.

    ``measure`` creates one for each benchmark. Doing so resets the peaks that Linux and torch's CUDA
    allocator keep for the whole process.
    """

    def __init__(self) -> None:
        self._was_reset = False
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
            self._was_reset = True
        self._earlier_peak = _peak_resident_bytes()
        for device in _started_gpus():
            torch.cuda.reset_peak_memory_stats(device)

    def cpu_bytes(self) -> int | None:
        """Return the peak resident memory, or None if it is unknown or may predate this object."""
        peak = _peak_resident_bytes()
        return peak if self._was_reset or peak != self._earlier_peak else None

    def gpu_bytes(self) -> int | None:
        """Return the peak allocated CUDA memory summed over devices, or None if CUDA is not initialized."""
        return sum(map(torch.cuda.max_memory_allocated, _started_gpus())) if _started_gpus() else None


def _peak_resident_bytes() -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*([0-9]+) kB", Path("/proc/self/status").read_text(errors="replace")):
            return int(found[1]) * 1024
    return None
