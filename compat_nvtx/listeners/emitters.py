"""The emitter for a label, for a key, or for the arguments that a user passed."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..internals.flags import is_capturing_cuda_graph, is_tracing
from ..internals.frames import call_unseen, never_compiled
from ..labels import PLAIN_TYPES, Label, make_label
from ..settings import SETTINGS
from .emitter import Emitter
from .nvtx import SILENT, events_for, profiler_attached

if SETTINGS.timing:
    from .timed import TimedEmitter

# Ranges past this many still work, but are set up again on each use. Nothing is evicted, so that
# the name of a range inside a captured CUDA graph stays alive for the profiler.
MAX_CACHED_RANGES = 16384

# Timing alone need not pay for NVTX that nobody hears. With both off, only stored code gets here.
_EMITTING = SETTINGS.enabled or bool(SETTINGS.timing and profiler_attached())

_by_label: dict[Label, Emitter] = {}
_by_key: dict[str, Emitter] = {}
_captured: list[Emitter] = []


def _make(label: Label) -> Emitter:
    events = events_for(label) if _EMITTING else SILENT
    emitter = TimedEmitter(label, events) if SETTINGS.timing else Emitter(label, events)
    # Payloads are data, so they rarely repeat.
    if not (label.payload is None and remember(_by_label, label, emitter)) and is_capturing_cuda_graph():
        _captured.append(emitter)
    return emitter


@never_compiled
def emitter_for_label(label: Label) -> Emitter:
    return (label.payload is None and _by_label.get(label)) or call_unseen(_make, label)


@never_compiled
def emitter_for_key(key: str) -> Emitter:
    found = _by_key.get(key)
    if found is None:
        found = emitter_for_label(call_unseen(Label.from_key, key))
        remember(_by_key, key, found)
    return found


def emitter_for_arguments(msg: object, args: Sequence[object], kwargs: Mapping[str, object]) -> Emitter:
    plain = PLAIN_TYPES.issuperset(map(type, (*args, *kwargs.values())))
    return emitter_for_label(make_label(msg, args, kwargs, fill_in=plain or not is_tracing()))


@never_compiled
def remember(cache: dict[Any, Any], key: object, found: object) -> bool:
    if len(cache) >= MAX_CACHED_RANGES:
        return False
    cache[key] = found
    return True
