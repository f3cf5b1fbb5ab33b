"""Create and cache the ``Emitter`` for a label, a serialized key, or a user's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...internals.flags import is_capturing_cuda_graph, is_tracing
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...labels import PLAIN_TYPES, Label, make_label
from ...settings import SETTINGS
from ..device.captures import current_capture
from ..open_ranges.emitter import SILENT, Emitter, Events
from .events import events_for, tool

# Ranges past this many still work, but are set up again on each use. Nothing is evicted, so that
# the name of a range inside a captured CUDA graph stays alive for the profiler.
MAX_CACHED_RANGES = 16384

_by_label: dict[Label, Emitter] = {}
_by_key: dict[str, Emitter] = {}
_captured: list[Emitter] = []


def _events_for(label: Label) -> Events:
    # If ranges and timing are both off, only unpickled code gets here.
    return events_for(label) if SETTINGS.enabled or SETTINGS.timing else SILENT


def _rebind_cached_emitters() -> None:
    """Give the cached emitters real NVTX functions once a tool has attached."""
    for label, emitter in list(_by_label.items()):
        emitter.events = _events_for(label)


tool.on_attaching.append(_rebind_cached_emitters)


def _make(label: Label) -> Emitter:
    emitter = Emitter(label, _events_for(label))
    # Payloads are data, so they rarely repeat.
    if not (label.payload is None and remember(_by_label, label, emitter)) and is_capturing_cuda_graph():
        _captured.append(emitter)
    return emitter


@never_compiled
def emitter_for_label(label: Label) -> Emitter:
    return (label.payload is None and _by_label.get(label)) or call_without_dynamo(_make, label)


@never_compiled
def emitter_for_key(key: str) -> Emitter:
    found = _by_key.get(key)
    if found is None:
        call_without_dynamo(tool.look)  # a tool may have attached since the function was decorated
        found = emitter_for_label(call_without_dynamo(Label.from_key, key))
        remember(_by_key, key, found)
    return found


@never_compiled
def emitter_for_name(name: str) -> Emitter:
    # A tuple is equal to the label of its items, and quicker to make. Only a valid name can be found.
    plain: Any = name, None, None, None, None, None
    return _by_label.get(plain) or call_without_dynamo(emitter_for_arguments, name, (), {})


def emitter_for_arguments(msg: object, args: Sequence[object], kwargs: Mapping[str, object]) -> Emitter:
    """Return the emitter for a user's arguments.

    The name stays unformatted during CUDA graph capture, or if formatting an argument could be traced.
    """
    plain = PLAIN_TYPES.issuperset(map(type, (*args, *kwargs.values())))
    # A CUDA graph would show the arguments of its capture in every replay.
    fill_in = (plain or not is_tracing()) and current_capture() is None
    return emitter_for_label(make_label(msg, args, kwargs, fill_in=fill_in))


@never_compiled
def remember(cache: dict[Any, Any], key: object, found: object) -> bool:
    """Store ``found`` unless the cache is full, and return whether it was stored."""
    if len(cache) >= MAX_CACHED_RANGES:
        return False
    cache[key] = found
    return True
