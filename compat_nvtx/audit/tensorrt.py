"""Dry-run Torch-TensorRT, through ``torch.compile`` or export, and tabulate which ops go into engines."""

import contextlib
import dataclasses
import importlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .. import ranges
from ..settings import SWITCH
from ..util.errors import InputError, describe
from .exporting import check_export
from .inputs import Inputs, Model, as_module
from .internals.nvtx_stub import nvtx_as_on_a_cuda_build
from .internals.partitions import Op, Partitions
from .internals.tensorrt_options import dry_run_options
from .report import Report
from .results import Outside, Placement, TensorRT

RANGES_ARE_OFF = f"Ranges are off, so the table of engines is by module; {SWITCH}=1 gives it by range."
_ROUTES = ("torch_compile", "dynamo")


class DryRun:
    """Runs Torch-TensorRT's partitioner without building an engine, and adds what it found to a report.

    ``audit_calls`` creates one for a TensorRT backend, compiles the model inside ``watching``, and then calls
    ``added_to``. ``exports`` is true if the option ``ir="dynamo"`` asks for export instead of
    ``torch.compile``.
    """

    def __init__(self, model: Model, options: Mapping[str, Any], warn: Callable[[str], object]) -> None:
        try:
            self._package = importlib.import_module("torch_tensorrt")
        except Exception as error:
            raise InputError(f"Torch-TensorRT cannot be imported: {describe(error)}") from error
        others = dict(options)
        if (route := others.pop("ir", _ROUTES[0])) not in _ROUTES:
            raise InputError(f"the option ir must be {' or '.join(_ROUTES)}, not {route!r}")
        self.exports = route == "dynamo"
        self.options = dry_run_options(others, warn)
        self._requires_all = bool(self.options.pop("require_full_compilation", False))
        if self._requires_all:  # Left on, it would raise at the first unsupported op. We list them all.
            self.options["min_block_size"] = 1
        self._model, self._partitions = model, Partitions(model)
        if ranges.IMPLEMENTATION != "live":
            warn(RANGES_ARE_OFF)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self._partitions.watching():
            yield

    def export_and_partition(self, inputs: Inputs) -> Report:
        """Audit ``torch_tensorrt.compile(model, ir="dynamo")``, which exports and so has no graph breaks."""
        export = check_export(self._model, inputs, strict=False)
        if export.error is None:
            args, kwargs = inputs
            given = {"arg_inputs": list(args), "kwarg_inputs": kwargs}
            try:
                with nvtx_as_on_a_cuda_build():
                    self._package.compile(as_module(self._model), ir="dynamo", **given, **self.options)
            except Exception as error:
                raise InputError(
                    f"the model exports, but Torch-TensorRT failed: {describe(error)}"
                ) from error
        return Report(
            graph_count=int(export.error is None),
            captured_ops=export.ops or 0,
            eager_ops=0,
            explain_break_count=0,
            calls=1,
            breaks=(),
            fallbacks=(),
            recompiles=(),
            warnings=(),
            torch_version=str(torch.__version__),
            implementation=ranges.IMPLEMENTATION,
            exports=(export,),
        )

    def added_to(self, report: Report) -> Report:
        """Return the report with a table of engines, grouped by range if there are any and else by module."""
        ops = list(self._partitions.ops())
        by_range = any(op.ranges for op in ops)
        groups: defaultdict[str, list[Op]] = defaultdict(list)
        for op in ops:
            groups["/".join(op.ranges) or "(no range)" if by_range else op.module or "(the model)"].append(op)
        rows = tuple(_row(*group) for group in groups.items())
        table = TensorRT(
            engines=self._partitions.engines,
            ops_in_engines=sum(row.ops_in_engines for row in rows),
            ops_outside_engines=sum(row.ops_outside_engines for row in rows),
            rows_by="range" if by_range else "module",
            rows=rows,
            requires_full_compilation=self._requires_all,
        )
        return dataclasses.replace(report, tensorrt=table)


def _row(name: str, ops: list[Op]) -> Placement:
    outside = Counter((op.name, op.reason) for op in ops if op.engine is None)
    return Placement(
        name,
        tuple(sorted({op.engine for op in ops if op.engine is not None})),
        len(ops) - outside.total(),
        outside.total(),
        tuple(Outside(*each, count) for each, count in outside.items()),
    )
