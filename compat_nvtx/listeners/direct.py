"""The range of a decorated function while NVTX is the only listener. Stored cloudpickles name these two."""

from ..internals.autograd_graph import next_number
from ..internals.flags import PROFILING
from ..internals.frames import call_unseen, never_compiled
from ..internals.profiler import profiler_flags
from . import forward_log
from .emitter import Emitter
from .emitters import emitter_for_key, remember
from .nvtx import tool
from .stack import close_untracked, tracking

_by_key: dict[str, Emitter] = {}


@never_compiled
def open_directly(key: str) -> tuple[Emitter, int] | None:
    """Returns what ``close_directly`` needs, or None if the caller must use a ``with`` instead."""
    if tracking.on or profiler_flags[PROFILING]:
        return None
    try:
        emitter = _by_key[key]
    except KeyError:
        call_unseen(tool.look)  # it may have come since the function was decorated
        remember(_by_key, key, emitter := emitter_for_key(key))
    push = emitter.push
    try:
        push()
    except BaseException:  # Ctrl-C, as the call returned
        emitter.pop()
        raise
    return emitter, next_number() if emitter.emits else -1


@never_compiled
def close_directly(opened: tuple[Emitter, int]) -> None:
    emitter, number = opened
    if tracking.on:
        call_unseen(close_untracked, emitter, None if number < 0 else number)
    elif number >= 0:
        pop = emitter.pop
        pop()
        if number != next_number():
            call_unseen(forward_log.note, number, next_number(), emitter)
