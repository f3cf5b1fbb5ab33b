"""Watch whatever is compiled inside a ``with``, and report on it."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from .. import ranges
from ..compiler.observe.nvtx_stub import nvtx_as_on_a_cuda_build
from ..compiler.observe.watching import Attempt, Watcher
from ..errors import InputError, describe
from .findings import Findings
from .report import Report


class Session:
    def __init__(self, on_call_end: Callable[[], None] = lambda: None) -> None:
        self._findings = Findings()
        self._failure: Exception | None = None
        self.watcher = Watcher(self._add, on_call_end)

    def _add(self, attempt: Attempt) -> None:
        try:
            self._findings.add(attempt)
        except Exception as error:  # inside Dynamo, it would change what compiles
            self._failure = self._failure or error

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(nvtx_as_on_a_cuda_build())
                stack.enter_context(self.watcher.watching())
            except (AttributeError, StopIteration) as error:
                raise InputError(f"torch {torch.__version__} cannot be watched: {describe(error)}") from error
            yield

    def report(self) -> Report:
        if self._failure:
            raise InputError(
                f"a graph break could not be analysed: {describe(self._failure)}"
            ) from self._failure
        watcher, findings = self.watcher, self._findings
        if failed := watcher.failed_target():
            raise InputError(f"torch {torch.__version__} cannot be watched: {failed} is not as expected")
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
        )
