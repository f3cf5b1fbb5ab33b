"""``range_push`` and its relatives while ranges are off."""

from ..internals.skip_dynamo import entry_point
from .signatures import takes_a_label


@entry_point
@takes_a_label
def range_push(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    """Open a range on this thread. It takes the arguments of ``NVTXRangeDecorator``.

    Returns how many pushed ranges it is nested in; 0 in compiled code, and while ranges are off.

    >>> from compat_nvtx import range_pop, range_push
    >>> range_push("layer {}", 3, color="red")
    0
    >>> range_pop()
    0
    """
    return 0


@entry_point
def range_pop(_: object, /) -> int:
    """Close the last range of ``range_push``; with none open, do nothing. Returns that range's depth.

    >>> from compat_nvtx import range_pop, range_push
    >>> depth = range_push("load")
    >>> range_pop() == depth
    True
    """
    return 0


@entry_point
@takes_a_label
def range_start(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    """Start a range that may overlap others and end on another thread. Returns its id.

    It takes the arguments of ``NVTXRangeDecorator``, and does nothing in compiled code.

    >>> from compat_nvtx import range_end, range_start
    >>> request = range_start("request {}", 12)
    >>> range_end(request)
    """
    return 0


@entry_point
def range_end(_: object, /, range_id: int) -> None:
    """End a range of ``range_start``. An unknown id is ignored.

    >>> from compat_nvtx import range_end, range_start
    >>> first, second = range_start("first"), range_start("second")
    >>> range_end(first)
    >>> range_end(second)
    """


@entry_point
@takes_a_label
def mark(_: object, /, msg: object = None, *args: object, **kwargs: object) -> None:
    """Record an instant. It takes the arguments of ``NVTXRangeDecorator``, and does nothing in compiled code.

    >>> from compat_nvtx import mark
    >>> mark("epoch {} ends", 2, payload=0.25)
    """
