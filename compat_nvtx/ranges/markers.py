"""Implement ``range_push`` and the other marker functions while ranges are on."""

from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.handoff import hand_off_live, hand_off_nothing
from ..internals.skip_dynamo import call_without_dynamo, entry_point
from ..listeners.open_ranges import paired
from . import null_markers
from .live import emitter_of
from .signatures import documented_as, takes_a_label


@entry_point
@takes_a_label
@documented_as(null_markers.range_push)
def range_push(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    if is_dynamo_compiling():
        hand_off_live("push", msg, args, kwargs)
        return 0
    return call_without_dynamo(paired.push, call_without_dynamo(emitter_of, msg, args, kwargs))


@entry_point
@documented_as(null_markers.range_pop)
def range_pop(_: object, /) -> int:
    if is_dynamo_compiling():
        hand_off_live("pop", None, (), {})
        return 0
    return call_without_dynamo(paired.pop)


@entry_point
@takes_a_label
@documented_as(null_markers.range_start)
def range_start(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    if is_dynamo_compiling():
        hand_off_nothing()
        return 0
    return call_without_dynamo(paired.start, call_without_dynamo(emitter_of, msg, args, kwargs))


@entry_point
@documented_as(null_markers.range_end)
def range_end(_: object, /, range_id: int) -> None:
    if is_dynamo_compiling():
        hand_off_live("end", range_id, (), {})
    else:
        paired.end(range_id)


@entry_point
@takes_a_label
@documented_as(null_markers.mark)
def mark(_: object, /, msg: object = None, *args: object, **kwargs: object) -> None:
    if is_dynamo_compiling():
        hand_off_nothing()
    else:
        call_without_dynamo(emitter_of, msg, args, kwargs).events.mark()
