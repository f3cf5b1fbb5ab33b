"""Audit whatever is compiled inside a ``with`` block."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import ClassVar

import torch

from .. import ranges
from ..compiler.observe.attempts import Attempt
from ..util.errors import InputError, describe
from ..util.files import FilePath
from .baseline import apply_baseline, read_baseline
from .findings import Findings
from .internals.nvtx_stub import nvtx_as_on_a_cuda_build
from .internals.watching import Watcher
from .report import Report


@contextlib.contextmanager
def own_work() -> Iterator[None]:
    """Report any unexpected exception as a failure of the audit itself, by raising ``InputError``.

    The block must catch the model's own exceptions, or they would be blamed on the audit.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the audit itself failed, on torch {torch.__version__}: {describe(error)}"
        ) from error


@contextlib.contextmanager
def watch(
    *, baseline: FilePath | None = None, max_recompiles: int | None = None, breaks_only: bool = False
) -> Iterator[Report]:
    """Audit whatever the ``with`` block compiles and calls, however your own code does that.

    The report is complete when the block ends. A failed audit raises nothing, so check ``report.ok``.
    Dynamo's in-memory caches are cleared before and after, so that functions which were compiled earlier are
    audited too. If the audit cannot run, ``AuditError`` is raised.

    Args:
        baseline: The path of a file with accepted findings. Only new ones then fail the audit.
        max_recompiles: The audit fails if there are more recompiles than this. By default there is no limit.
        breaks_only: If true, the baseline's counts of ops and engines are not checked.

    >>> import torch
    >>> from compat_nvtx.audit import watch
    >>> with watch() as report:
    ...     result = torch.compile(lambda x: x.sin() + 1, backend="eager")(torch.ones(2))
    >>> report.ok, report.graph_count
    (True, 1)
    """
    if max_recompiles is not None and (type(max_recompiles) is not int or max_recompiles < 0):
        raise InputError(f"max_recompiles must be a whole number from 0, not {max_recompiles!r}")
    accepted = None if baseline is None else read_baseline(baseline)
    report, auditor = Report.unfinished(), Auditor()
    with contextlib.ExitStack() as stack:
        with own_work():
            torch.compiler.reset()
            stack.callback(torch.compiler.reset)
            stack.enter_context(auditor.running())
        try:
            yield report
        finally:
            with own_work():
                found = dataclasses.replace(
                    auditor.report(), max_recompiles=max_recompiles, breaks_only=bool(breaks_only)
                )
                report.finish(found if accepted is None else apply_baseline(found, accepted))


class Auditor:
    """Collects the audit's results in one process.

    It connects a ``Watcher``, which hooks into Dynamo, to ``Findings``, which explains what the hooks saw,
    and builds a ``Report`` from both. ``watch`` creates one for its block. An audited script has one in each
    of its processes.
    """

    active: ClassVar[list["Auditor"]] = []
    """The auditors that are running, innermost last."""

    def __init__(self, on_call_end: Callable[[], None] = lambda: None) -> None:
        self._findings = Findings()
        self._failure: Exception | None = None
        self.watcher = Watcher(self._add, on_call_end)

    def _add(self, attempt: Attempt) -> None:
        try:
            self._findings.add(attempt)
        except Exception as error:  # Raising inside Dynamo would change what compiles, so `report` raises it.
            self._failure = self._failure or error

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Install the hooks for the duration of the block."""
        with nvtx_as_on_a_cuda_build(), self.watcher.watching():
            Auditor.active.append(self)
            try:
                yield
            finally:
                Auditor.active.remove(self)

    def start_afresh(self) -> None:
        """Drop the results so far, as a forked child must."""
        self._findings = Findings()
        self.watcher.start_afresh()

    @property
    def recompiles(self) -> int:
        return len(self._findings.recompiles)

    def report(self) -> Report:
        """Return a report of the results so far, or raise if one of the audit's hooks has failed."""
        watcher, findings = self.watcher, self._findings
        if self._failure:
            raise self._failure
        if failure := watcher.failure():
            raise RuntimeError(failure)
        unknown = watcher.eager_ops_unknown_because
        return Report(
            graph_count=len(watcher.ops_per_graph),
            captured_ops=sum(watcher.ops_per_graph),
            eager_ops=watcher.eager_ops,
            explain_break_count=watcher.graphs_in_first_call - 1,
            calls=watcher.calls,
            breaks=tuple(findings.breaks),
            fallbacks=tuple(findings.fallbacks),
            recompiles=tuple(findings.recompiles),
            warnings=(*findings.warnings, *([f"Eager ops were not counted: {unknown}."] if unknown else [])),
            torch_version=str(torch.__version__),
            implementation=ranges.IMPLEMENTATION,
            error=watcher.refusal,
        )
