"""Average the costs of a range's calls into the cost of one call."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..record.costs import Kernel, Measured
from ..record.merging import sum_if_known
from ..record.rows import Row
from .ledger import CallCosts, KernelCharge, WorkTotals

MAX_SHAPES = 8


class Average(NamedTuple):
    flops: int | None
    bytes_moved: int | None
    peak_bytes: int | None
    kept_bytes: int | None
    kernels: tuple[Kernel, ...]
    measured: Measured

    def added_to(self, row: Row) -> Row:
        return dataclasses.replace(row, **self._asdict())


def sums_of(accounts: Iterable[CallCosts]) -> WorkTotals:
    sums = WorkTotals()
    for account in accounts:
        sums.add(account.sums)
    return sums


def average(
    accounts: Sequence[CallCosts], calls: int, device: str, can_be_changed: Callable[[str], bool]
) -> Average:
    """Return the mean cost per call, with the highest peak memory on any one device of that type."""
    sums, host_time = sums_of(accounts), Counter[str]()
    for account in accounts:
        for lines, time in account.host_time.items():
            if lines:
                host_time[lines[0]] += time
    measured = Measured(
        known_flops=round(sums.flops / calls),
        known_bytes=round(sums.bytes_moved / calls),
        graphs=_kernels((graph for account in accounts for graph in account.graphs), calls),
        syncs=_kernels((sync for account in accounts for sync in account.syncs), calls),
        is_steady=True,
        host_ms=round(host_time.total() / calls / 1e6, 6),
        slowest_line=next((line for line, _ in host_time.most_common() if can_be_changed(line)), None),
    )
    return Average(
        flops=None if sums.lacks_flops else measured.known_flops,
        bytes_moved=None if sums.lacks_bytes else measured.known_bytes,
        peak_bytes=max(account.peak_on(device) for account in accounts),
        kept_bytes=round(sum(account.kept_on(device) for account in accounts) / calls),
        kernels=_kernels((kernel for account in accounts for kernel in account.kernels), calls),
        measured=measured,
    )


def _kernels(charges: Iterable[KernelCharge], calls: int) -> tuple[Kernel, ...]:
    times = defaultdict(list)
    for charge in charges:
        times[charge.work, charge.lines].append(charge.time)
    kernels = []
    for (work, lines), launches in times.items():
        by_size = sorted(range(len(work.shapes)), key=lambda index: -math.prod(work.shapes[index]))
        shown = sorted(by_size[:MAX_SHAPES])
        time = sum_if_known(launches)
        one_launch = Kernel(
            name=work.name,
            ops=work.ops,
            shapes=tuple(work.shapes[index] for index in shown),
            dtypes=tuple(work.dtypes[index] for index in shown),
            device=work.device,
            count=1,
            flops=work.flops,
            bytes_moved=work.bytes_moved,
            time_ms=None if time is None else time / len(launches) / 1e6,
            lines=lines,
            is_compiled=work.is_compiled,
            is_tf32=work.is_tf32,
            route=work.route,
            recomputed=work.recomputed,
            device_index=work.device_index,
        )
        kernels.append(one_launch.times(len(launches) / calls))
    return tuple(kernels)
