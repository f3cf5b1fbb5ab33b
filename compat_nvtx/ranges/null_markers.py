"""``range_push`` and its relatives while ranges are off."""

from ..internals.frames import entry_point


@entry_point
def range_push(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    return 0


@entry_point
def range_pop(_: object, /) -> int:
    return 0


@entry_point
def range_start(_: object, /, msg: object = None, *args: object, **kwargs: object) -> int:
    return 0


@entry_point
def range_end(_: object, /, range_id: int) -> None:
    pass


@entry_point
def mark(_: object, /, msg: object = None, *args: object, **kwargs: object) -> None:
    pass
