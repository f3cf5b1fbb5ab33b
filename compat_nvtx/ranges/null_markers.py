"""Implement ``range_push`` and the other marker functions while ranges are off.

The real implementations in ``markers.py`` reuse these docstrings.
"""

from ..internals.skip_dynamo import entry_point
from .signatures import takes_a_label


@entry_point
@takes_a_label
def range_push(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    """Open a range on this thread, to be closed by ``range_pop``.

    Args:
        msg: The name. If there are further arguments, it is a ``str.format`` template.
        *args: The positional values for the template.
        message: Another way to pass ``msg``, as in ``nvtx.annotate``.
        color: The color in the profiler, as a name or an integer RGB value.
        domain: The name of the NVTX domain.
        category: The category within the domain, as a name or an integer.
        payload: A number, or a sequence of numbers, to attach to the event. Tensors are ignored.
        **kwargs: The keyword values for the template.

    Returns:
        The number of pushed ranges around this one. It is 0 in compiled code and while ranges are off.

    >>> from compat_nvtx import range_pop, range_push
    >>> range_push("layer {}", 3, color="red")
    0
    >>> range_pop()
    0
    """
    return 0


@entry_point
def range_pop(_: object, /) -> int:
    """Close the latest range that ``range_push`` opened, or do nothing if none is open.

    Returns:
        The depth of the closed range. It is 0 in compiled code and while ranges are off.

    >>> from compat_nvtx import range_pop, range_push
    >>> depth = range_push("load")
    >>> range_pop() == depth
    True
    """
    return 0


@entry_point
@takes_a_label
def range_start(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    """Start a range that may overlap others and end on another thread.

    This does nothing in compiled code.

    Args:
        msg: The name. If there are further arguments, it is a ``str.format`` template.
        *args: The positional values for the template.
        message: Another way to pass ``msg``, as in ``nvtx.annotate``.
        color: The color in the profiler, as a name or an integer RGB value.
        domain: The name of the NVTX domain.
        category: The category within the domain, as a name or an integer.
        payload: A number, or a sequence of numbers, to attach to the event. Tensors are ignored.
        **kwargs: The keyword values for the template.

    Returns:
        The id to pass to ``range_end``.

    >>> from compat_nvtx import range_end, range_start
    >>> request = range_start("request {}", 12)
    >>> range_end(request)
    """
    return 0


@entry_point
def range_end(_: object, /, range_id: int) -> None:
    """End a range that ``range_start`` started.

    Args:
        range_id: The id that ``range_start`` returned. An unknown id is ignored.

    >>> from compat_nvtx import range_end, range_start
    >>> first, second = range_start("first"), range_start("second")
    >>> range_end(first)
    >>> range_end(second)
    """


@entry_point
@takes_a_label
def mark(_: object, /, msg: object = None, *args: object, **kwargs: object) -> None:
    """Record an instantaneous NVTX event. This does nothing in compiled code.

    Args:
        msg: The name. If there are further arguments, it is a ``str.format`` template.
        *args: The positional values for the template.
        message: Another way to pass ``msg``, as in ``nvtx.annotate``.
        color: The color in the profiler, as a name or an integer RGB value.
        domain: The name of the NVTX domain.
        category: The category within the domain, as a name or an integer.
        payload: A number, or a sequence of numbers, to attach to the event. Tensors are ignored.
        **kwargs: The keyword values for the template.

    >>> from compat_nvtx import mark
    >>> mark("epoch {} ends", 2, payload=0.25)
    """
