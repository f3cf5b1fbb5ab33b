"""A baseline is a committed file with the findings and the counts that an audit accepts."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeVar

from ..environment import parse_release
from ..util.blanking import blanked_line
from ..util.errors import InputError
from ..util.files import FilePath, read_json, versioned, write_json
from ..util.typed_json import from_json
from .report import Report
from .results import Break, Budget, Fallback, Recompile

_KIND = "audit baseline"
FORMAT_VERSION = 3
Finding = TypeVar("Finding", Break, Fallback, Recompile)


@dataclasses.dataclass(frozen=True, order=True)
class Known:
    """An accepted finding. It has no line number, so it still matches after the code has moved."""

    file: str
    function: str
    source: str = ""
    """The source line of a graph break, with its strings and comments blanked out."""

    def matches(self, other: "Known") -> bool:
        """Return whether both are the same finding.

        One path may be a suffix of the other, since earlier releases stored paths relative to the baseline.
        """
        mine, theirs = (PurePosixPath(each.file.replace("../", "")).parts[::-1] for each in (self, other))
        is_same_file = all(one == another for one, another in zip(mine, theirs, strict=False))
        return is_same_file and (self.function, self.source) == (other.function, other.source)


@dataclasses.dataclass(frozen=True)
class KnownRecompiles:
    """The number of recompiles that a baseline accepts for one function."""

    file: str
    function: str
    count: int


@dataclasses.dataclass(frozen=True)
class Baseline:
    """The content of a baseline file. The audit does not check a field that is None."""

    torch_version: str
    eager_ops: int | None
    breaks: tuple[Known, ...]
    engines: int | None = None
    ops_outside_engines: int | None = None
    fallbacks: tuple[Known, ...] | None = None
    recompiles: tuple[KnownRecompiles, ...] | None = None


def _as_known(found: Break | Fallback | Recompile) -> Known:
    source = blanked_line(found.source) if isinstance(found, Break) else ""
    return Known(_path_in_its_package(found.filename), found.function, source)


def _path_in_its_package(filename: str) -> str:
    """Return a path such as ``mylib/net.py``, which is the same in a checkout and in site-packages."""
    path = Path(filename)
    if not path.is_file():
        return path.name
    path = Path(os.path.abspath(path))
    root = next((folder for folder in path.parents if not (folder / "__init__.py").exists()), path.parent)
    return path.relative_to(root).as_posix()


def read_baseline(path: FilePath) -> Baseline:
    """Load a baseline file, or raise ``InputError`` if it is missing or damaged."""
    if not os.path.exists(path):
        raise InputError(
            f"the baseline {os.fspath(path)} does not exist."
            " The command's --update-baseline creates it, as does pytest's --update-audit-baselines"
        )
    _, content = read_json(path).versioned(_KIND, FORMAT_VERSION)
    baseline = from_json(Baseline, content, f"the damaged baseline {os.fspath(path)}")
    # Releases before 0.3 stored each line as it was.
    breaks = tuple(dataclasses.replace(each, source=blanked_line(each.source)) for each in baseline.breaks)
    return dataclasses.replace(baseline, breaks=breaks)


def why_it_is_no_baseline(report: Report) -> str | None:
    """Return why this report cannot be saved as a baseline, or None if it can."""
    if report.error is not None:
        return "a compiled call raised"
    if not (report.graph_count or report.breaks):
        return "nothing compiled"
    return "no TensorRT engine was made" if report.tensorrt and not report.tensorrt.engines else None


def write_baseline(path: FilePath, report: Report) -> None:
    """Save the report's findings and counts as the ones that later audits accept."""
    if os.path.exists(path):
        read_baseline(path)  # Raises, so that a file that is not a valid baseline is never overwritten.
    recompiles = sorted(Counter(map(_as_known, report.recompiles)).items())
    tensorrt = None if report.breaks_only else report.tensorrt
    baseline = Baseline(
        torch_version=report.torch_version,
        eager_ops=None if report.breaks_only else report.eager_ops,
        breaks=tuple(sorted(map(_as_known, report.breaks))),
        engines=None if tensorrt is None else tensorrt.engines,
        ops_outside_engines=None if tensorrt is None else tensorrt.ops_outside_engines,
        fallbacks=tuple(sorted(map(_as_known, report.fallbacks))),
        recompiles=tuple(KnownRecompiles(each.file, each.function, count) for each, count in recompiles),
    )
    write_json(path, versioned(_KIND, FORMAT_VERSION, dataclasses.asdict(baseline)))


def _mark_accepted(findings: Iterable[Finding], allowance: Counter[Known]) -> tuple[Finding, ...]:
    """Set ``in_baseline`` on each accepted finding, and subtract that finding from ``allowance``."""
    marked = []
    for found in findings:
        key = _as_known(found)
        known = next((each for each, left in allowance.items() if left > 0 and each.matches(key)), None)
        if known is not None:
            allowance[known] -= 1
        marked.append(dataclasses.replace(found, in_baseline=known is not None))
    return tuple(marked)


def apply_baseline(report: Report, baseline: Baseline) -> Report:
    """Return a copy of the report with the accepted findings marked and the baseline's limits attached."""
    breaks, fallbacks = Counter(baseline.breaks), Counter(baseline.fallbacks)
    recompiles = Counter({Known(each.file, each.function): each.count for each in baseline.recompiles or ()})
    judges_functions = baseline.fallbacks is not None and baseline.recompiles is not None
    report = dataclasses.replace(
        report,
        breaks=_mark_accepted(report.breaks, breaks),
        fallbacks=_mark_accepted(report.fallbacks, fallbacks),
        recompiles=_mark_accepted(report.recompiles, recompiles),
        baseline=Budget(baseline.eager_ops, baseline.engines, baseline.ops_outside_engines, judges_functions),
    )
    gone = breaks.total() + fallbacks.total() + recompiles.total()
    return dataclasses.replace(report, warnings=(*report.warnings, *_warnings(report, baseline, gone)))


def _warnings(report: Report, baseline: Baseline, gone: int) -> Sequence[str]:
    """Return warnings about a baseline that is out of date or that could be checked only in part."""
    warnings = []
    if parse_release(baseline.torch_version) != parse_release(report.torch_version):
        warnings.append(
            f"The baseline is from torch {baseline.torch_version}; this is {report.torch_version}."
        )
    if gone:
        warnings.append(f"Findings in the baseline that are gone: {gone}. Updating the baseline tightens it.")
    if baseline.fallbacks is None and (report.fallbacks or report.recompiles):
        warnings.append("The baseline holds no fallbacks or recompiles. Update it to have those judged.")
    if not report.breaks_only and (baseline.engines is None) != (report.tensorrt is None):
        warnings.append(
            "The baseline holds no engines, so they were not judged; --update-baseline adds them."
            if report.tensorrt
            else "The baseline's engines were not judged; that needs --backend torch_tensorrt."
        )
    return warnings
