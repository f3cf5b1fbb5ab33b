"""A committed budget of graph breaks, eager ops and TensorRT engines."""

import dataclasses
import os
from collections import Counter
from pathlib import Path

from ..blanking import blanked_line
from ..environment import parse_release
from ..errors import InputError
from ..files import FilePath, read_json, versioned, write_json
from ..typed_json import from_json
from .paths import installed_path
from .report import Report
from .results import Break, Budget

_KIND = "audit baseline"
FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True, order=True)
class KnownBreak:
    """No line number, so that moving code does not make a new break."""

    file: str
    function: str
    source: str


@dataclasses.dataclass(frozen=True)
class Baseline:
    torch_version: str
    eager_ops: int | None
    breaks: tuple[KnownBreak, ...]
    engines: int | None = None
    ops_outside_engines: int | None = None


def _known(found: Break, baseline_path: FilePath) -> KnownBreak:
    file = installed_path(found.filename)
    if file is None and os.path.exists(found.filename):
        try:
            folder = os.path.realpath(os.path.dirname(os.path.abspath(baseline_path)))
            file = Path(os.path.relpath(os.path.realpath(found.filename), folder)).as_posix()
        except ValueError:  # on another drive
            pass
    return KnownBreak(file or os.path.basename(found.filename), found.function, blanked_line(found.source))


def read_baseline(path: FilePath) -> Baseline:
    if not os.path.exists(path):
        raise InputError(f"the baseline {os.fspath(path)} does not exist; --update-baseline creates it")
    _, content = read_json(path).versioned(_KIND, FORMAT_VERSION)
    baseline = from_json(Baseline, content, f"the damaged baseline {os.fspath(path)}")
    # Releases before 0.3 stored each line as it was.
    breaks = tuple(dataclasses.replace(each, source=blanked_line(each.source)) for each in baseline.breaks)
    return dataclasses.replace(baseline, breaks=breaks)


def write_baseline(path: FilePath, report: Report) -> None:
    breaks = tuple(sorted(_known(found, path) for found in report.breaks))
    baseline = Baseline(report.torch_version, None if report.breaks_only else report.eager_ops, breaks)
    content, version = dataclasses.asdict(baseline), FORMAT_VERSION
    if report.tensorrt and not report.breaks_only:
        content.update(
            engines=report.tensorrt.engines, ops_outside_engines=report.tensorrt.ops_outside_engines
        )
    else:  # version 2 only adds these
        del content["engines"], content["ops_outside_engines"]
        version = 1
    write_json(path, versioned(_KIND, version, content))


def apply_baseline(report: Report, baseline: Baseline, path: FilePath) -> Report:
    allowance = Counter(baseline.breaks)
    breaks = []
    for found in report.breaks:
        key = _known(found, path)
        breaks.append(dataclasses.replace(found, in_baseline=allowance[key] > 0))
        allowance[key] -= 1
    warnings = list(report.warnings)
    if parse_release(baseline.torch_version) != parse_release(report.torch_version):
        warnings.append(
            f"The baseline is from torch {baseline.torch_version}; this is {report.torch_version}."
        )
    if gone := (+allowance).total():
        warnings.append(f"Breaks in the baseline that are gone: {gone}; --update-baseline tightens it.")
    if not report.breaks_only and (baseline.engines is None) != (report.tensorrt is None):
        warnings.append(
            "The baseline holds no engines, so they were not judged; --update-baseline adds them."
            if report.tensorrt
            else "The baseline's engines were not judged; that needs --backend torch_tensorrt."
        )
    budget = Budget(baseline.eager_ops, baseline.engines, baseline.ops_outside_engines)
    return dataclasses.replace(report, breaks=tuple(breaks), warnings=tuple(warnings), baseline=budget)
