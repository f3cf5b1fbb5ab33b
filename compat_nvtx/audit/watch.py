"""Watch whatever is compiled inside a ``with``, and report on it."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from .. import ranges
from ..compiler.observe.attempts import Attempt
from ..compiler.observe.nvtx_stub import nvtx_as_on_a_cuda_build
from ..compiler.observe.watching import Watcher
from ..errors import InputError, describe
from .findings import Findings
from .report import Report


@contextlib.contextmanager
def own_work() -> Iterator[None]:
    """What the model raises must be caught inside, so that all that is left is ours."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the audit itself failed, on torch {torch.__version__}: {describe(error)}"
        ) from error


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
        with nvtx_as_on_a_cuda_build(), self.watcher.watching():
            yield

    @property
    def recompiles(self) -> int:
        return len(self._findings.recompiles)

    def report(self) -> Report:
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
        )
