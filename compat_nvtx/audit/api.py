"""Audit a model from Python."""

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from ..compiler.observe.nvtx_stub import nvtx_as_on_a_cuda_build
from ..compiler.observe.partitions import TENSORRT_BACKENDS, Partitions
from ..compiler.observe.tensorrt_options import dry_run_options
from ..errors import InputError, describe
from ..files import FilePath
from ..settings import SWITCH
from .baseline import apply_baseline, read_baseline
from .engine_table import summarise
from .report import Report
from .state import preserved
from .watch import Session, own_work

AuditError = InputError
Model = Callable[..., Any]
Inputs = tuple[tuple[Any, ...], dict[str, Any]]
RANGES_ARE_OFF = f"Ranges are off, so the table of engines is by module; {SWITCH}=1 gives it by range."


def audit(
    model: Model,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    more_inputs: Iterable[Any] = (),
    backend: str | Callable[..., Any] = "eager",
    dynamic: bool | None = None,
    baseline: FilePath | None = None,
    options: Mapping[str, Any] | None = None,
    max_recompiles: int | None = None,
    breaks_only: bool = False,
) -> Report:
    """Compile ``model``, call it, and report what stayed out of the graphs.

    Each of ``more_inputs`` is a further call, to find recompiles: a tuple of arguments, an
    ``(args, kwargs)`` pair, or a dict of keywords. ``options`` are the backend's, as for
    ``torch.compile``. More than ``max_recompiles`` recompiles fail the audit; without ``more_inputs``,
    the call is repeated to find them. With ``breaks_only``, no count of ops or engines is judged.

    Dynamo's in-memory caches are cleared before and after. Raises ``AuditError`` if there can be no verdict.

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
    if not isinstance(options, Mapping | None):
        raise AuditError(f"options must be a dict, not {type(options).__name__}")
    if max_recompiles is not None and (type(max_recompiles) is not int or max_recompiles < 0):
        raise AuditError(f"max_recompiles must be a whole number from 0, not {max_recompiles!r}")
    calls = [as_inputs(args, kwargs), *map(_further_inputs, more_inputs)]
    budget = None if baseline is None else read_baseline(baseline)
    repeats = max_recompiles + 1 if max_recompiles is not None and len(calls) == 1 else 0
    with own_work():
        report = _watch(model, calls, repeats, {"backend": backend, "dynamic": dynamic, "options": options})
    report = dataclasses.replace(report, max_recompiles=max_recompiles, breaks_only=bool(breaks_only))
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
    options: Mapping[str, Any] | None = None,
    max_recompiles: int | None = None,
    breaks_only: bool = False,
) -> Report:
    """As ``audit``, but raises ``AssertionError`` with the report's text unless it is ``ok``.

    >>> import torch
    >>> from compat_nvtx.audit import assert_no_graph_breaks
    >>> assert_no_graph_breaks(lambda x: x.sin() + 1, torch.ones(2)).captured_ops
    2
    """
    __tracebackhide__ = True
    report = audit(
        model,
        args,
        kwargs,
        more_inputs=more_inputs,
        backend=backend,
        dynamic=dynamic,
        baseline=baseline,
        options=options,
        max_recompiles=max_recompiles,
        breaks_only=breaks_only,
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


def _watch(model: Model, calls: list[Inputs], repeats: int, settings: dict[str, Any]) -> Report:
    session, partitions, failure = Session(), None, None
    warnings: list[str] = []
    with contextlib.ExitStack() as stack:
        if settings["backend"] in TENSORRT_BACKENDS:
            try:
                importlib.import_module("torch_tensorrt")
            except Exception as error:
                raise AuditError(f"Torch-TensorRT cannot be imported: {describe(error)}") from error
            settings["options"] = dry_run_options(settings["options"] or {}, warnings.append)
            stack.enter_context((partitions := Partitions(model)).watching())
        stack.enter_context(preserved(model, calls, warn=warnings.append))
        torch.compiler.reset()
        stack.callback(torch.compiler.reset)
        stack.enter_context(session.running())
        try:
            _call(torch.compile(model, **settings), calls, repeats, session)
        except Exception as error:
            failure = error
    report = session.report()
    if failure is not None:
        _require_that_it_runs_eagerly(model, calls)
        raise AuditError(
            f"the model runs eagerly, but not under torch.compile: {describe(failure)}"
        ) from failure
    if partitions is not None and report.implementation != "live":
        warnings.append(RANGES_ARE_OFF)
    return dataclasses.replace(
        report,
        tensorrt=summarise(partitions) if partitions else None,
        warnings=(*report.warnings, *dict.fromkeys(warnings)),
    )


def _call(compiled: Model, calls: list[Inputs], repeats: int, session: Session) -> None:
    for args, kwargs in calls:
        compiled(*args, **kwargs)
    for _ in range(repeats):
        before = session.recompiles
        compiled(*args, **kwargs)
        if session.recompiles == before:
            break


def _require_that_it_runs_eagerly(model: Model, calls: list[Inputs]) -> None:
    with preserved(model, calls), nvtx_as_on_a_cuda_build():
        try:
            for args, kwargs in calls:
                model(*args, **kwargs)
        except Exception as error:
            raise AuditError(
                f"the model fails eagerly too, without torch.compile: {describe(error)}"
            ) from error
