"""The process that a command-line audit runs in: ``python -m compat_nvtx.audit.child REQUEST RESULT``."""

import dataclasses
import importlib
import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

import compat_nvtx

from .. import ranges
from ..errors import InputError, describe
from ..files import write_json
from ..launch import run_script
from .api import as_inputs, audit
from .exporting import check_export
from .report import Report
from .request import Request
from .watch import Session, own_work


def _import_factory(location: str, name: str) -> Any:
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
    report = audit(
        made[0],
        *inputs,
        backend=request.backend or "eager",
        dynamic=request.dynamic or None,
        options=request.compile_options() or None,
        max_recompiles=request.max_recompiles,
        breaks_only=request.breaks_only,
    )
    exports = [check_export(made[0], inputs, strict=strict) for strict in (True, False) if request.export]
    return dataclasses.replace(report, exports=tuple(exports))


def _audit_script(request: Request, result: str) -> Report:
    process = os.getpid()

    def report() -> Report:
        return dataclasses.replace(
            session.report(), max_recompiles=request.max_recompiles, breaks_only=request.breaks_only
        )

    def stop_at_the_limit() -> None:
        if session.watcher.calls == request.max_calls and os.getpid() == process:
            _finish(result, report)

    session = Session(stop_at_the_limit)
    with session.running():
        try:
            run_script(request.target, request.arguments)
        except SystemExit as stop:
            if stop.code not in (None, 0):
                raise InputError(f"{request.target} exited with {stop.code!r}") from None
        except InputError:
            raise
        except Exception as error:
            traceback.print_exc(limit=-3)
            raise InputError(f"{request.target} raised {describe(error)}") from error
    return report()


def _finish(result: str, make_report: Any) -> NoReturn:
    try:
        with own_work():
            outcome = make_report().to_dict()
    except InputError as error:
        outcome = {"error": str(error)}
    write_json(result, outcome)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # the program may catch an exception, or have threads that never end


def main(request_json: str, result: str) -> None:
    request = Request(**json.loads(request_json))
    if request.implementation in ("class", "generator"):
        null = {"class": ranges.NullContextDecoratorCompat, "generator": ranges.nullcontext_decorator}
        for module in (compat_nvtx, ranges):
            vars(module).update(
                NVTXRangeDecorator=null[request.implementation], IMPLEMENTATION=request.implementation
            )
    if request.patch_nvtx:
        compat_nvtx.patch_nvtx()
    factory = request.factory()
    _finish(result, lambda: _audit_factory(request, *factory) if factory else _audit_script(request, result))


if __name__ == "__main__":
    main(*sys.argv[1:])
