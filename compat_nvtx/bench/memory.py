"""Peak memory over a stretch of a process."""

import contextlib
import re
from pathlib import Path

import torch

_RESET_PEAK = "5"


def _started_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]


class PeakMemory:
    """Making one resets the peaks that Linux and torch keep for the process."""

    def __init__(self) -> None:
        self._was_reset = False
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
            self._was_reset = True
        self._earlier_peak = _peak_resident_bytes()
        for device in _started_gpus():
            torch.cuda.reset_peak_memory_stats(device)

    def cpu_bytes(self) -> int | None:
        """The process's resident memory. Without a reset, only a new peak is known to be this stretch's."""
        peak = _peak_resident_bytes()
        return peak if self._was_reset or peak != self._earlier_peak else None

    def gpu_bytes(self) -> int | None:
        """What torch's allocator had handed out, summed over the devices."""
        return sum(map(torch.cuda.max_memory_allocated, _started_gpus())) if _started_gpus() else None


def _peak_resident_bytes() -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*([0-9]+) kB", Path("/proc/self/status").read_text(errors="replace")):
            return int(found[1]) * 1024
    return None
