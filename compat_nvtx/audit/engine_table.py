"""The table of what Torch-TensorRT put in engines."""

from collections import Counter, defaultdict

from ..compiler.observe.partitions import Op, Partitions
from .results import Outside, Placement, TensorRT


def summarise(partitions: Partitions) -> TensorRT:
    ops = list(partitions.ops())
    by_range = any(op.ranges for op in ops)
    groups: defaultdict[str, list[Op]] = defaultdict(list)
    for op in ops:
        groups["/".join(op.ranges) or "(no range)" if by_range else op.module or "(the model)"].append(op)
    rows = tuple(_row(*group) for group in groups.items())
    return TensorRT(
        partitions.engines,
        sum(row.ops_in_engines for row in rows),
        sum(row.ops_outside_engines for row in rows),
        "range" if by_range else "module",
        rows,
    )


def _row(name: str, ops: list[Op]) -> Placement:
    outside = Counter((op.name, op.reason) for op in ops if op.engine is None)
    return Placement(
        name,
        tuple(sorted({op.engine for op in ops if op.engine is not None})),
        len(ops) - outside.total(),
        outside.total(),
        tuple(Outside(*each, count) for each, count in outside.items()),
    )
