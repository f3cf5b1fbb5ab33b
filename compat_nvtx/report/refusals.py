"""Why a gate on counts can give no verdict. It never passes what it has not seen."""

from collections.abc import Collection, Iterator

from ..kinds import RangePath
from ..record.costs import Costs
from ..record.rows import Origin, Record, Row
from ..tables import some_of
from .folding import Folding


def refusals(before: Record, after: Record, only: Collection[RangePath] | None) -> Iterator[str]:
    first, second = before.costs or Costs(), after.costs or Costs()
    if first.counting != second.counting:
        older = "A" if first.counting < second.counting else "B"
        yield f"{older} was counted by an earlier release, by other rules. Record the baseline again."
        return
    for side, record, costs in (("A", before, first), ("B", after, second)):
        if status := (record.origin or Origin()).exit_status:
            yield f"{side} failed, with exit status {status}."
        elif record.ending is not None:
            yield f"{side} did not come to its end."
        elif costs.is_partial:
            yield f"{side}'s measurement stopped early. {' '.join(costs.notes)}"
    if _has_a_step(before) and not _has_a_step(after):
        yield f"A has a whole measured step, and B has none. {' '.join(second.notes)}".strip()
    if first.memory is not None and second.memory is None:
        yield "B has no peak of memory."
    rows_before, rows_after = _chosen(before, only), _chosen(after, only)
    never_measured = {row.path for row in rows_before if row.measured is None}
    if missed := [row.path for row in rows_after if row.measured is None and row.path not in never_measured]:
        yield f"B did not measure {some_of(list(map(Folding(after.rows).short_path, missed)), 3)}."
    for what, field in (("FLOPs", "flops"), ("bytes", "bytes_moved")):
        unknown_before = _unknown(rows_before, first if only is None else Costs(), field)
        unknown_after = _unknown(rows_after, second if only is None else Costs(), field)
        if new := sorted(unknown_after - unknown_before):
            yield f"B runs {some_of(new, 3)}, whose {what} are not known."


def _has_a_step(record: Record) -> bool:
    return any(row.measured and row.measured.calls_in_step for row in record.rows)


def _chosen(record: Record, only: Collection[RangePath] | None) -> list[Row]:
    rows = [
        row for row in record.rows if row.measured or (row.count and row.kind not in ("garbage", "outside"))
    ]
    if only is None:
        return rows
    return [row for row in rows if any(row.path[: depth + 1] in only for depth in range(len(row.path)))]


def _unknown(rows: list[Row], costs: Costs, field: str) -> set[str]:
    kernels = [*costs.kernels, *(kernel for row in rows for kernel in row.kernels or ())]
    return {kernel.name for kernel in kernels if getattr(kernel, field) is None}


def difference_of_threads(before: Record, after: Record) -> str | None:
    """A CPU's kernels take scratch memory for each thread, so that alone can raise the peak."""
    one, other = (before.origin or Origin()).threads, (after.origin or Origin()).threads
    if one == other or None in (one, other) or (after.costs or Costs()).device != "cpu":
        return None
    return f"The peak depends on the threads: {one} in A, and {other} in B. Give both one OMP_NUM_THREADS."
