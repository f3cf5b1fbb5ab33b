"""Explain why ``compare --fail-above`` can give no verdict. It must never pass what was not measured."""

from collections.abc import Collection, Iterator

from ...kinds import RangePath, with_those_around
from ...util.tables import shortened, some_of
from ..record.costs import Costs, Kernel
from ..record.rows import Origin, Record, Row, unmeasured
from .folding import Folding
from .tallies import has_a_profiled_step


def refusals_of_times(before: Record, after: Record) -> Iterator[str]:
    """Yield the reasons why the two runs' times cannot be compared.

    B's failure is no reason if A failed too, so two servers that a signal stopped can be compared.
    """
    if (failure := _failure(after)) is not None and _failure(before) is None:
        yield f"B {failure}."
    if before.is_a_trace != after.is_a_trace:
        yield "Only one file is a trace of torch.profiler, whose times are measured in another way."


def refusals_of_counts(before: Record, after: Record, only: Collection[RangePath] | None) -> Iterator[str]:
    first, second = before.costs or Costs(), after.costs or Costs()
    if first.counted_by != second.counted_by:
        side, release = ("A", first.counted_by) if first.counted_by else ("B", second.counted_by)
        yield f"{side} was counted by an earlier release, {release}, by other rules. Record it again."
        return
    for side, record, costs in (("A", before, first), ("B", after, second)):
        if (failure := _failure(record)) is not None:
            yield f"{side} {failure}."
        elif costs.is_partial:
            yield f"{side}'s measurement stopped early. {' '.join(costs.notes)}"
        elif record.is_a_trace and not any(kernel.shapes for kernel in _kernels(record, None)):
            yield f"{side} is a trace with no shapes. Record it with record_shapes=True."
    if has_a_profiled_step(before) and not has_a_profiled_step(after):
        yield f"A has a whole measured step, and B has none. {' '.join(second.notes)}".strip()
    if (first.memory is None) != (second.memory is None):
        yield f"{'A' if first.memory is None else 'B'} has no peak of memory."
    never_measured = {row.path for row in unmeasured(before.rows)}
    if missed := [row.path for row in unmeasured(_chosen(after, only)) if row.path not in never_measured]:
        yield f"B did not measure {some_of(list(map(Folding(after.rows).short_path, missed)), 3)}."
    yield from _of_other_inputs(before, after)
    yield from _of_new_unknowns(_kernels(before, only), _kernels(after, only))


def _of_other_inputs(before: Record, after: Record) -> Iterator[str]:
    """Yield a reason if the profiled inputs differ, as shuffled batches do. Counts need equal inputs."""

    def inputs(record: Record) -> dict[str, tuple[float, ...]]:
        profiled = {each.number for each in (record.costs or Costs()).profiled}
        of_steps = {
            f"step {step.number:,}": step.mean_inputs() for step in record.step_log if step.number in profiled
        }
        return of_steps | {"/".join(row.path): row.measured.inputs for row in record.rows if row.measured}

    second = inputs(after)
    for name, sizes in inputs(before).items():
        if sizes and (other := second.get(name)) and other != sizes:
            yield (
                f"The profiled inputs differ: {shortened(name)} had the sizes {_as_text(sizes)} in A, and"
                f" {_as_text(other)} in B. Give both runs the same batches, in the same order."
            )
            return


def _as_text(sizes: tuple[float, ...]) -> str:
    return f"[{', '.join(f'{size:.10g}' for size in sizes[:8])}]"


def _failure(record: Record) -> str | None:
    if status := (record.origin or Origin()).exit_status:
        return f"failed, with exit status {status}"
    if record.ending is None:
        return None
    return "was still running" if record.ending.cause == "running" else "did not come to its end"


def _chosen(record: Record, only: Collection[RangePath] | None) -> list[Row]:
    if only is None:
        return list(record.rows)
    return [row for row in record.rows if any(path in only for path in with_those_around(row.path))]


def _kernels(record: Record, only: Collection[RangePath] | None) -> list[Kernel]:
    kernels = [kernel for row in _chosen(record, only) for kernel in row.kernels or ()]
    if only is None and record.costs is not None:
        kernels += record.costs.kernels
    return kernels


def _of_new_unknowns(before: list[Kernel], after: list[Kernel]) -> Iterator[str]:
    """Yield a reason if B has new kernels of unknown cost. Unknown FLOPs match only on equal shapes."""
    old = {(each.name, each.shapes) for each in before if each.flops is None}
    if new := {each.name for each in after if each.flops is None and (each.name, each.shapes) not in old}:
        yield f"B runs {some_of(sorted(new), 3)}, whose FLOPs are not known, on shapes that A does not."
    old_names = {each.name for each in before if each.bytes_moved is None}
    if new := {each.name for each in after if each.bytes_moved is None} - old_names:
        yield f"B runs {some_of(sorted(new), 3)}, whose bytes are not known."


def difference_of_threads(before: Record, after: Record) -> str | None:
    """Return a message if the CPU thread counts differ: scratch memory per thread can raise the peak."""
    one, other = (before.origin or Origin()).threads, (after.origin or Origin()).threads
    if one == other or None in (one, other) or (after.costs or Costs()).device != "cpu":
        return None
    return f"The peak depends on the threads: {one} in A, and {other} in B. Give both one OMP_NUM_THREADS."
