"""List the kernels of ranges with their source lines, for ``report --range`` and the HTML page."""

from collections.abc import Collection, Iterator, Sequence

from ...kinds import RangePath
from ...util.tables import milliseconds, si
from ..record.costs import Costs, Kernel
from ..record.merging import merge_rows
from ..record.rows import Row
from .document import KernelEntry, KernelList, Section
from .folding import Folding


def kernel_entries(kernels: Sequence[Kernel], costs: Costs) -> list[KernelEntry]:
    """Return a report entry for each kernel, slowest first."""
    ordered = sorted(kernels, key=lambda kernel: (-(kernel.time_ms or 0), -(kernel.bytes_moved or 0)))
    return [_entry(kernel, costs) for kernel in ordered]


def _entry(kernel: Kernel, costs: Costs) -> KernelEntry:
    tensors = zip(kernel.dtypes, kernel.shapes, strict=False)
    return KernelEntry(
        name=kernel.name,
        amounts=[
            milliseconds(kernel.time_ms),
            f"{kernel.count:,.6g}",
            "?" if kernel.flops is None else si(kernel.flops),
            "?" if kernel.bytes_moved is None else si(kernel.bytes_moved),
        ],
        tensors=", ".join(f"{dtype}{list(shape)}" for dtype, shape in tensors),
        ops=() if kernel.ops == (kernel.name,) else kernel.ops,
        sources=costs.sources_at(kernel.lines),
    )


def kernels_view(
    rows: Sequence[Row], costs: Costs, chosen: Collection[RangePath], *, is_folded: bool
) -> Section:
    """Return a section that lists the kernels of the chosen ranges and of the ranges inside them."""
    listed = set(chosen)
    for row in rows:
        if row.path[:-1] in listed:
            listed.add(row.path)

    def lists() -> Iterator[KernelList]:
        for group in Folding(rows, is_folded=is_folded).groups:
            alike = [row for row in group.rows if row.path in listed]
            if len(alike) == 1:
                yield _list("/".join(alike[0].path), alike[0], costs)
            elif alike:
                yield _list(f"{group.path}, the mean of {len(alike):,} ranges", merge_rows(alike, ()), costs)

    return Section(list(lists()))


def _list(title: str, row: Row, costs: Costs) -> KernelList:
    if row.kernels is None:
        return KernelList(f"{title}: not measured", [])
    if not row.kernels:
        return KernelList(f"{title}: no kernels of its own", [])
    return KernelList(title, kernel_entries(row.kernels, costs))
