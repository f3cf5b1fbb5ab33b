"""Read how many bytes torch's CPU allocator has handed out. torch has no public way to ask."""

import atexit
import ctypes
import os

import torch

from ...internals import kineto
from ...internals.fallbacks import warning_on_failure

_LOSS = "the peak of memory on a CPU will be that of the profiled steps, and no leak will be found"
_PROBE_BYTES, _WORDS = 1_234_567, 14
_counter: list[ctypes.c_size_t] = []


def start_counting() -> None:
    """Make the allocator count from now on. That costs about a microsecond for each allocation."""
    with warning_on_failure("costs", _LOSS):
        if kineto.log_level("libc10.so", "FLAGS_caffe2_log_level").value < 1:
            raise RuntimeError("at this TORCH_CPP_LOG_LEVEL, torch would log each allocation")
        library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so"))
        is_on = ctypes.c_bool.in_dll(library, "FLAGS_caffe2_report_cpu_memory_usage")
        reporter = library._ZN3c1025profiledCPUMemoryReporterEv
        reporter.restype = ctypes.c_void_p
        words = (ctypes.c_size_t * _WORDS).from_address(reporter())

        def stop() -> None:
            is_on.value = False
            _counter.clear()

        atexit.register(stop)
        os.register_at_fork(after_in_child=stop)  # another thread may have held the count's lock
        # The count's place in the reporter differs between releases, so an allocation must show it.
        is_on.value, before = True, list(words)
        probe = torch.UntypedStorage(_PROBE_BYTES, device="cpu")  # type: ignore[no-untyped-call]
        found = [index for index in range(_WORDS) if words[index] - before[index] == probe.nbytes()]
        del probe
        if len(found) != 1:
            stop()
            raise RuntimeError("torch's CPU allocator does not count as expected")
        _counter.append(ctypes.c_size_t.from_buffer(words, found[0] * ctypes.sizeof(ctypes.c_size_t)))


def level() -> int | None:
    """Return the bytes in use, or None if the allocator does not count."""
    return _counter[0].value if _counter else None
