"""Open a range around the function that a hook wraps."""

from ....internals.patches import Hook
from ....internals.skip_dynamo import never_compiled, without_dynamo
from ....labels import Label
from ....listeners.nvtx.emitters import emitter_for_label
from ....listeners.open_ranges.calls import Call, SplitCall


@without_dynamo
def _call_of(label: Label, pieces: SplitCall | None) -> Call:
    return Call(emitter_for_label(label), pieces)


@never_compiled
def in_range(label: Label, pieces: SplitCall | None = None) -> Hook:
    call = _call_of(label, pieces)
    try:
        call.open()
        result = yield
        call.close()
    except BaseException:
        call.abandon()
        raise
    return result  # type: ignore[no-any-return]
