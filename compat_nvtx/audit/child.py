"""Code that runs in the subprocesses of ``compat-nvtx audit``. Each writes its result to a shared folder.

A model's factory runs in ``python -m compat_nvtx.audit.child``. A script runs as it would under ``python``,
and each of its processes calls ``attach`` once it has imported torch.
"""

import atexit
import contextlib
import dataclasses
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import compat_nvtx

from .. import ranges
from ..util.errors import InputError, describe
from ..util.files import write_json
from .api import audit_calls
from .exporting import check_export
from .inputs import as_inputs
from .report import Report
from .request import ENOUGH_CALLS, Request
from .watching import Auditor, own_work


def _import_factory(location: str, name: str) -> Any:
    """Import the file or module ``location``, and return its attribute ``name``, which may be dotted."""
    try:
        if location.endswith(".py"):
            path = Path(location).resolve()
            sys.path.insert(0, str(path.parent))
            spec = importlib.util.spec_from_file_location(
                path.stem if path.stem not in sys.modules else "_audited", path
            )
            assert spec is not None and spec.loader is not None
            found = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(found)
        else:
            found = importlib.import_module(location)
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {location} failed: {describe(error)}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            raise InputError(f"{location} has no {name!r}")
        found = getattr(found, part)
    return found


def _audit_factory(request: Request, location: str, name: str) -> Report:
    """Call the user's factory for a model and its inputs, and audit them."""
    factory = _import_factory(location, name)
    try:
        made = factory()
    except (Exception, SystemExit) as error:
        raise InputError(f"{name}() raised {describe(error)}") from error
    if not (isinstance(made, tuple | list) and len(made) in (2, 3) and callable(made[0])):
        shape = (
            f"({', '.join(type(each).__name__ for each in made[:4])})"
            if isinstance(made, tuple)
            else type(made).__name__
        )
        raise InputError(f"{name}() must return (model, args) or (model, args, kwargs), not {shape}")
    inputs = as_inputs(made[1], made[2] if len(made) == 3 else None)
    settings = {
        "backend": request.backend or "eager",
        "dynamic": request.dynamic or None,
        "fullgraph": request.fullgraph,
        "options": request.compile_options() or None,
    }
    report = audit_calls(
        made[0],
        [inputs],
        settings,
        max_recompiles=request.max_recompiles,
        breaks_only=request.breaks_only,
        judges_recompiles=request.judges_recompiles,
    )
    exports = [check_export(made[0], inputs, strict=strict) for strict in (True, False) if request.export]
    return dataclasses.replace(report, exports=tuple(exports) or report.exports)


def _outcome_of(make_report: Callable[[], Report]) -> dict[str, Any]:
    """Return the report as a dict for JSON, or a dict with the error that prevented it."""
    try:
        with own_work():
            return make_report().to_dict()
    except InputError as error:
        return {"no verdict": str(error)}


def _exit_at_once() -> NoReturn:
    """Exit with ``os._exit``, since the program may catch ``SystemExit`` or have threads that never end."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _choose_ranges(request: Request) -> None:
    """Switch to the requested no-op implementation of ranges, and apply ``--patch-nvtx``."""
    if request.implementation in ("class", "generator"):
        null = {"class": ranges.NullContextDecoratorCompat, "generator": ranges.nullcontext_decorator}
        for module in (compat_nvtx, ranges):
            vars(module).update(
                NVTXRangeDecorator=null[request.implementation], IMPLEMENTATION=request.implementation
            )
    if request.patch_nvtx:
        compat_nvtx.patch_nvtx()


class _ScriptProcess:
    """Audits one process of a script. It saves each new finding at once, since a worker may be killed."""

    def __init__(self, request: Request, folder: Path) -> None:
        self._request, self._folder = request, folder
        self._auditor = Auditor(self._after_call)
        self._running = contextlib.ExitStack()
        self._running.enter_context(self._auditor.running())
        self.start_afresh()

    def start_afresh(self) -> None:
        """Drop the findings so far and choose a new result file, as a forked child must."""
        self._auditor.start_afresh()
        self._path = self._folder / f"{time.time_ns()}-{os.getpid()}.json"
        self._saved: dict[str, Any] | None = None

    def _after_call(self) -> None:
        has_enough = self._auditor.watcher.calls == self._request.max_calls
        self.save(is_final=has_enough)
        if has_enough:
            (self._folder / ENOUGH_CALLS).touch()
            _exit_at_once()

    def save(self, *, is_final: bool = True) -> None:
        """Write the report. Unless ``is_final``, skip the write if only the number of calls has changed."""
        outcome = _outcome_of(self._auditor.report)
        findings = outcome | {"calls": None}
        if (is_final or findings != self._saved) and self._folder.is_dir():
            self._saved = findings
            write_json(self._path, outcome)


def attach() -> None:
    """Start auditing this process. The startup hook calls this once the script has imported torch."""
    request, folder = Request.from_variables()
    _choose_ranges(request)
    process = _ScriptProcess(request, folder)
    atexit.register(process.save)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=process.start_afresh)


def main() -> None:
    """Audit the factory that the environment variables name, and write the result."""
    request, folder = Request.from_variables()
    _choose_ranges(request)
    factory = request.factory()
    assert factory is not None
    write_json(folder / "result.json", _outcome_of(lambda: _audit_factory(request, *factory)))
    _exit_at_once()


if __name__ == "__main__":
    main()
