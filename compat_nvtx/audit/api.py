"""Audit a model from Python."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from ..compiler.observe.engines import (
    TENSORRT_BACKENDS,
    TENSORRT_OPTIONS,
    counting_engines,
)
from ..compiler.observe.nvtx_stub import nvtx_as_on_a_cuda_build
from ..compiler.plan.tags import nodes_of
from ..errors import InputError, describe
from ..files import FilePath
from .baseline import apply_baseline, read_baseline
from .report import Export, Report, TensorRT
from .session import Session
from .state import preserved

AuditError = InputError
Model = Callable[..., Any]
Inputs = tuple[tuple[Any, ...], dict[str, Any]]


def audit(
    model: Model,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    more_inputs: Iterable[Any] = (),
    backend: str | Callable[..., Any] = "eager",
    dynamic: bool | None = None,
    baseline: FilePath | None = None,
) -> Report:
    """Compile ``model``, call it, and report what stayed out of the graphs.

    Each of ``more_inputs`` is a further call, to find recompiles: a tuple of arguments, an
    ``(args, kwargs)`` pair, or a dict of keywords. Dynamo's in-memory caches are cleared before
    and after. Raises ``AuditError`` if there can be no verdict.

    >>> import torch
    >>> from compat_nvtx.audit import audit
    >>> report = audit(lambda x: x.sin() + 1, torch.ones(2))
    >>> report.ok, report.graph_count
    (True, 1)
    """
    if not callable(model):
        raise AuditError(f"the model must be callable, not {type(model).__name__}")
    if isinstance(more_inputs, torch.Tensor | Mapping):
        raise AuditError("more_inputs must be a list with one item for each further call")
    calls = [as_inputs(args, kwargs), *map(_further_inputs, more_inputs)]
    budget = None if baseline is None else read_baseline(baseline)
    try:
        report = _watch(model, calls, backend, dynamic)
    except AuditError:
        raise
    except Exception as error:
        _require_that_it_runs_eagerly(model, calls)
        raise AuditError(f"the model runs eagerly, but not under torch.compile: {describe(error)}") from error
    return report if budget is None or baseline is None else apply_baseline(report, budget, baseline)


def assert_no_graph_breaks(
    model: Model,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    more_inputs: Iterable[Any] = (),
    backend: str | Callable[..., Any] = "eager",
    dynamic: bool | None = None,
    baseline: FilePath | None = None,
) -> Report:
    """As ``audit``, but raises ``AssertionError`` with the report's text unless it is ``ok``.

    >>> import torch
    >>> from compat_nvtx.audit import assert_no_graph_breaks
    >>> assert_no_graph_breaks(lambda x: x.sin() + 1, torch.ones(2)).captured_ops
    2
    """
    __tracebackhide__ = True
    report = audit(
        model, args, kwargs, more_inputs=more_inputs, backend=backend, dynamic=dynamic, baseline=baseline
    )
    if not report.ok:
        raise AssertionError(str(report))
    return report


def as_inputs(args: Any, kwargs: Any) -> Inputs:
    if not isinstance(kwargs, Mapping | None):
        raise AuditError(f"kwargs must be a dict, not {type(kwargs).__name__}")
    if not isinstance(args, tuple | list | torch.Tensor):
        raise AuditError(f"args must be a tuple of arguments, not {type(args).__name__}")
    return (args,) if isinstance(args, torch.Tensor) else tuple(args), dict(kwargs or {})


def _further_inputs(item: Any) -> Inputs:
    if isinstance(item, Mapping):
        return as_inputs((), item)
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    if is_pair and isinstance(item[0], tuple | list) and isinstance(item[1], Mapping):
        return as_inputs(*item)
    return as_inputs(item, None)


def _watch(model: Model, calls: list[Inputs], backend: Any, dynamic: bool | None) -> Report:
    session, partition, options = Session(), None, None
    with contextlib.ExitStack() as stack:
        if backend in TENSORRT_BACKENDS:
            try:
                partition, options = stack.enter_context(counting_engines()), dict(TENSORRT_OPTIONS)
            except Exception as error:
                raise AuditError(f"Torch-TensorRT cannot be imported: {describe(error)}") from error
        stack.enter_context(preserved(model, calls))
        torch.compiler.reset()
        stack.callback(torch.compiler.reset)
        stack.enter_context(session.running())
        compiled = torch.compile(model, backend=backend, dynamic=dynamic, options=options)  # type: ignore[arg-type]
        for args, kwargs in calls:
            compiled(*args, **kwargs)
    engines = TensorRT(**dataclasses.asdict(partition)) if partition else None
    return dataclasses.replace(session.report(), tensorrt=engines)


def _require_that_it_runs_eagerly(model: Model, calls: list[Inputs]) -> None:
    try:
        with preserved(model, calls), nvtx_as_on_a_cuda_build():
            for args, kwargs in calls:
                model(*args, **kwargs)
    except Exception as error:
        raise AuditError(f"the model fails eagerly too, without torch.compile: {describe(error)}") from error


class _AsModule(torch.nn.Module):
    def __init__(self, function: Model) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def check_export(model: Model, inputs: Inputs, *, strict: bool) -> Export:
    module = model if isinstance(model, torch.nn.Module) else _AsModule(model)
    try:
        with preserved(model, inputs), nvtx_as_on_a_cuda_build():
            program = torch.export.export(module, *inputs, strict=strict)
    except Exception as error:
        return Export(strict, None, describe(error))
    return Export(strict, sum(node.op == "call_function" for node in nodes_of(program.graph_module)), None)
