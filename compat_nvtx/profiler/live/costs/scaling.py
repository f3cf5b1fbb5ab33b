"""Where a model's inputs vary, the costs of a measured call are scaled to those of the mean one."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ....kinds import RangePath
from ...record.costs import Kernel
from ...record.rows import Row


class Scale(NamedTuple):
    to_the_mean: float
    """From the measured calls to the mean of all."""
    to_the_timed: float
    """From that mean to the mean of the steady calls, whose times the table has."""


def scaled(rows: Sequence[Row], scales: Mapping[RangePath, Scale]) -> list[Row]:
    """Each scale holds for its row and those inside it. The rows around them gain what they gain."""
    by_path, counts = dict(scales), {row.path: row.count for row in rows}
    for row in rows:
        if row.path[:-1] in by_path:
            by_path.setdefault(row.path, by_path[row.path[:-1]])
    flops, moved, estimated = Counter[RangePath](), Counter[RangePath](), set[RangePath]()
    found = []
    for row in reversed(rows):
        scale, parent = by_path.get(row.path), row.path[:-1]
        if row.measured is None or not (scale or row.path in estimated):
            found.append(row)
            continue
        known = row.measured
        if scale is None:
            new = _with_more(row, round(flops[row.path] / row.count), round(moved[row.path] / row.count), 1)
        else:
            more = scale.to_the_mean - 1
            new = _with_more(
                row, round(known.known_flops * more), round(known.known_bytes * more), scale.to_the_timed
            )
            new = dataclasses.replace(
                new, kernels=tuple(_kernel(each, scale.to_the_mean) for each in row.kernels or ())
            )
        assert new.measured is not None
        if counts.get(parent):
            flops[parent] += (new.measured.known_flops - known.known_flops) * row.count
            moved[parent] += (new.measured.known_bytes - known.known_bytes) * row.count
            estimated.add(parent)
        found.append(new)
    return found[::-1]


def with_uneven_work(rows: Sequence[Row], uneven: Collection[RangePath]) -> list[Row]:
    """The measured call of these paths says little of the timed ones, nor do their parts with no FLOPs."""
    marked, found = set(uneven), []
    for row in rows:
        if row.path[:-1] in marked and not row.flops:
            marked.add(row.path)
        if row.measured is not None and row.path in marked:
            measured = dataclasses.replace(row.measured, is_estimate=True, is_uneven=True)
            found.append(dataclasses.replace(row, measured=measured))
        else:
            found.append(row)
    return found


def _with_more(row: Row, flops: int, moved: int, timed_scale: float) -> Row:
    assert row.measured is not None
    measured = dataclasses.replace(
        row.measured,
        known_flops=max(row.measured.known_flops + flops, 0),
        known_bytes=max(row.measured.known_bytes + moved, 0),
        is_estimate=True,
        timed_scale=timed_scale,
    )
    return dataclasses.replace(
        row,
        flops=None if row.flops is None else measured.known_flops,
        bytes_moved=None if row.bytes_moved is None else measured.known_bytes,
        measured=measured,
    )


def _kernel(kernel: Kernel, factor: float) -> Kernel:
    return dataclasses.replace(kernel.times(factor), count=kernel.count)
