"""``range_push`` and its relatives while ranges are off."""

from ..compiler.frames import never_compiled


@never_compiled
def range_push(msg: object = None, *args: object, **kwargs: object) -> int:
    return 0


@never_compiled
def range_pop() -> int:
    return 0


@never_compiled
def range_start(msg: object = None, *args: object, **kwargs: object) -> int:
    return 0


@never_compiled
def range_end(range_id: int) -> None:
    pass


@never_compiled
def mark(msg: object = None, *args: object, **kwargs: object) -> None:
    pass
