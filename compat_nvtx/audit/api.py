"""Audit one model from Python: call it inside ``watch``, then restore its state."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from ..util.errors import InputError, describe
from ..util.files import FilePath
from .baseline import apply_baseline, read_baseline
from .inputs import Inputs, Model, as_inputs, further_inputs
from .internals.already_compiled import is_compiled, running_eagerly
from .internals.nvtx_stub import nvtx_as_on_a_cuda_build
from .internals.partitions import TENSORRT_BACKENDS
from .internals.watching import is_a_refusal
from .report import Report
from .state import modules_in, preserved
from .tensorrt import DryRun
from .watching import Auditor, own_work, watch

AuditError = InputError
_DEFAULTS = {"backend": "eager", "dynamic": None, "fullgraph": False, "options": None}


def audit(
    model: Model,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    more_inputs: Iterable[Any] = (),
    backend: str | Callable[..., Any] = "eager",
    dynamic: bool | None = None,
    fullgraph: bool = False,
    baseline: FilePath | None = None,
    options: Mapping[str, Any] | None = None,
    max_recompiles: int | None = None,
    breaks_only: bool = False,
) -> Report:
    """Run ``model`` under ``torch.compile``, and report its graph breaks, eager fallbacks and recompiles.

    A model that is already compiled, in whole or in part, is audited as it is. Any other is compiled here.
    The model's state is restored afterwards. If the audit cannot run, ``AuditError`` is raised.

    Args:
        model: A module or any other callable.
        args: The positional arguments of the call, or a single tensor.
        kwargs: The keyword arguments of the call.
        more_inputs: The inputs of further calls, which find recompiles. Each is a tuple of arguments, an
            ``(args, kwargs)`` pair, or a dict of keywords.
        backend: The backend for ``torch.compile``. "torch_tensorrt" adds a table of its engines.
        dynamic: Whether to trace with dynamic shapes, as for ``torch.compile``.
        fullgraph: Whether a graph break is an error, as for ``torch.compile``.
        baseline: The path of a file with accepted findings. Only new ones then fail the audit.
        options: The backend's options, as for ``torch.compile``.
        max_recompiles: The audit fails if there are more recompiles than this. Without ``more_inputs``, the
            call is repeated to find them.
        breaks_only: If true, the baseline's counts of ops and engines are not checked.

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
    calls = [as_inputs(args, kwargs), *map(further_inputs, more_inputs)]
    accepted = None if baseline is None else read_baseline(baseline)
    report = audit_calls(
        model,
        calls,
        {"backend": backend, "dynamic": dynamic, "fullgraph": fullgraph, "options": options},
        max_recompiles=max_recompiles,
        breaks_only=breaks_only,
        judges_recompiles=accepted is not None and accepted.recompiles is not None,
    )
    return report if accepted is None else apply_baseline(report, accepted)


def assert_no_graph_breaks(
    model: Model,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    more_inputs: Iterable[Any] = (),
    backend: str | Callable[..., Any] = "eager",
    dynamic: bool | None = None,
    fullgraph: bool = False,
    baseline: FilePath | None = None,
    options: Mapping[str, Any] | None = None,
    max_recompiles: int | None = None,
    breaks_only: bool = False,
) -> Report:
    """Run ``audit`` and return its report, or raise ``AssertionError`` with the report's text if it fails.

    Args:
        model: A module or any other callable.
        args: The positional arguments of the call, or a single tensor.
        kwargs: The keyword arguments of the call.
        more_inputs: The inputs of further calls, which find recompiles. Each is a tuple of arguments, an
            ``(args, kwargs)`` pair, or a dict of keywords.
        backend: The backend for ``torch.compile``. "torch_tensorrt" adds a table of its engines.
        dynamic: Whether to trace with dynamic shapes, as for ``torch.compile``.
        fullgraph: Whether a graph break is an error, as for ``torch.compile``.
        baseline: The path of a file with accepted findings. Only new ones then fail the audit.
        options: The backend's options, as for ``torch.compile``.
        max_recompiles: The audit fails if there are more recompiles than this. Without ``more_inputs``, the
            call is repeated to find them.
        breaks_only: If true, the baseline's counts of ops and engines are not checked.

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
        fullgraph=fullgraph,
        baseline=baseline,
        options=options,
        max_recompiles=max_recompiles,
        breaks_only=breaks_only,
    )
    if not report.ok:
        raise AssertionError(str(report))
    return report


def audit_calls(
    model: Model,
    calls: list[Inputs],
    settings: dict[str, Any],
    *,
    max_recompiles: int | None,
    breaks_only: bool,
    judges_recompiles: bool,
) -> Report:
    """Audit the given calls of a model. Both ``audit`` and the command line use this.

    ``settings`` holds the keyword arguments of ``torch.compile``. ``judges_recompiles`` says that a baseline
    will check recompiles, so a single call is repeated to find them.
    """
    warnings: list[str] = []
    dry_run, failure = None, None
    with own_work(), contextlib.ExitStack() as stack:
        if settings["backend"] in TENSORRT_BACKENDS:
            dry_run = DryRun(model, settings["options"] or {}, warnings.append)
            settings = settings | {"options": dry_run.options}
            stack.enter_context(dry_run.watching())
        stack.enter_context(preserved(model, calls, warn=warnings.append))
        if dry_run is not None and dry_run.exports:
            report = dataclasses.replace(dry_run.export_and_partition(calls[0]), breaks_only=breaks_only)
        else:
            is_as_shipped = dry_run is None and any(map(is_compiled, (model, *modules_in(model))))
            if is_as_shipped and (unused := [name for name in settings if settings[name] != _DEFAULTS[name]]):
                warnings.append(f"The model is already compiled, and keeps its own {' and '.join(unused)}.")
            with watch(max_recompiles=max_recompiles, breaks_only=breaks_only) as report:
                repeats = int(judges_recompiles) if max_recompiles is None else max_recompiles + 1
                try:
                    _call(model if is_as_shipped else torch.compile(model, **settings), calls, repeats)
                except Exception as error:
                    failure = error
    if failure is not None:
        _require_that_it_runs_eagerly(model, calls)
        if not (is_a_refusal(failure) and report.error):
            message = f"the model runs eagerly, but not under torch.compile: {describe(failure)}"
            raise AuditError(message) from failure
    if dry_run is not None and report.graph_count:
        with own_work():
            report = dry_run.added_to(report)
    return dataclasses.replace(report, warnings=(*report.warnings, *dict.fromkeys(warnings)))


def _call(compiled: Model, calls: list[Inputs], repeats: int) -> None:
    """Run each call. If there is only one, repeat it while it recompiles, up to ``repeats`` times."""
    for args, kwargs in calls:
        compiled(*args, **kwargs)
    auditor = Auditor.active[-1]
    for _ in range(repeats if len(calls) == 1 else 0):
        before = auditor.recompiles
        compiled(*args, **kwargs)
        if auditor.recompiles == before:
            break


def _require_that_it_runs_eagerly(model: Model, calls: list[Inputs]) -> None:
    """Raise ``AuditError`` if the model also fails without ``torch.compile``."""
    with preserved(model, calls), nvtx_as_on_a_cuda_build(), running_eagerly():
        try:
            for args, kwargs in calls:
                model(*args, **kwargs)
        except Exception as error:
            message = f"the model fails eagerly too, without torch.compile: {describe(error)}"
            raise AuditError(message) from error
