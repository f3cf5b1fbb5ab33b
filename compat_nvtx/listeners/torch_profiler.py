"""Report ranges to ``torch.profiler``."""

from ..internals import profiler
from ..internals.flags import is_symbolic
from .open_ranges.calls import Call
from .open_ranges.registry import Listener, Priority


class TorchProfiler(Listener):
    """The listener that adds each range to the trace while ``torch.profiler`` is recording."""

    priority = Priority.PROFILERS

    def is_listening(self, is_timed: bool) -> bool:
        return profiler.is_on()

    def open(self, call: Call) -> None:
        if call.emitter.is_profiled and not is_symbolic():
            profiler.open_range(call, call.emitter.name)

    def close(self, call: Call) -> None:
        profiler.close_range(call)
