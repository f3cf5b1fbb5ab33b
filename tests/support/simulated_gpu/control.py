"""Plant work on the simulated GPU, and read what it has counted. This is for a process that runs on it."""

import contextlib
import ctypes

import torch

_library = ctypes.CDLL(None)
IS_LOADED = hasattr(_library, "sim_launch")
DEVICE_SIDE_ASSERT, OUT_OF_MEMORY = 710, 2
_LaunchHook = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p)
_COUNTERS = "events_created captures graph_events waits device_waits illegal_calls blas_handles".split()


class _Counters(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in _COUNTERS)


def counters():
    _library.sim_counters.restype = ctypes.POINTER(_Counters)
    return _library.sim_counters().contents


def contexts():
    _library.sim_has_context.restype = ctypes.c_bool
    return [device for device in range(torch.cuda.device_count()) if _library.sim_has_context(device)]


def launch(milliseconds, stream=None):
    """Launch a kernel that takes this long, by default on the current stream."""
    stream = stream or torch.cuda.current_stream()
    with torch.cuda.device(stream.device):
        _library.sim_launch(ctypes.c_int64(round(milliseconds * 1e6)), ctypes.c_void_p(stream.cuda_stream))


def fail(error):
    """From now on, CUDA's calls return this error."""
    _library.sim_set_sticky_error(error)


def reset(*, freezes_clock):
    """While the clock is frozen, time passes only when the host waits or ``catch_up`` is called."""
    _library.sim_reset(freezes_clock)


def catch_up():
    """Let the device finish all of its work, with no wait by the host."""
    _library.sim_catch_up()


@contextlib.contextmanager
def choosing_durations(milliseconds_of):
    """``milliseconds_of`` gets each launch's kernel name, device and stream handle."""

    @_LaunchHook
    def hook(name, device, stream):
        return round(milliseconds_of(name.decode(), device, stream or 0) * 1e6)

    _library.sim_set_launch_hook(hook)
    try:
        yield
    finally:
        _library.sim_set_launch_hook(None)


@contextlib.contextmanager
def slowed_by(factor):
    """The kernels of the graphs that are replayed in the block take this many times as long."""
    _library.sim_set_replay_slowdown(ctypes.c_double(factor))
    try:
        yield
    finally:
        _library.sim_set_replay_slowdown(ctypes.c_double(1))
