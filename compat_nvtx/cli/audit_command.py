"""Implement ``compat-nvtx audit``, which finds graph breaks, eager fallbacks and recompiles."""

import argparse
import dataclasses
import json
import os
import sys
from typing import Any

from ..util.errors import InputError
from .options import positive, whole_number

_FOR_SCRIPTS = {
    "--json",
    "--matrix",
    "--baseline",
    "--max-calls",
    "--patch-nvtx",
    "--max-recompiles",
    "--breaks-only",
}


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "audit",
        help="find what pushes a model out of torch.compile",
        description="Exits with 0 if clean, 1 with findings, 2 if it could not audit.",
    )
    add = parser.add_argument
    add("--json", action="store_true", help="print only JSON on stdout")
    add("--matrix", action="store_true", help="audit under each implementation; fail where they differ")
    add("--export", action="store_true", help="also check strict and non-strict torch.export")
    add("--backend", help="the torch.compile backend (default: eager); torch_tensorrt shows its engines")
    add(
        "--option",
        action="append",
        default=[],
        dest="options",
        type=_assignment,
        metavar="NAME=VALUE",
        help="for the backend, such as min_block_size=1 or ir=dynamo; may be repeated",
    )
    add("--dynamic", action="store_true", help="compile with dynamic=True")
    add("--fullgraph", action="store_true", help="compile with fullgraph=True")
    add("--baseline", metavar="FILE", help="fail only on findings and counts beyond this file's")
    add("--update-baseline", action="store_true", help="write the findings to the baseline file")
    add("--breaks-only", action="store_true", help="judge no counts of ops or engines, which data can change")
    add("--max-recompiles", type=whole_number(0), metavar="N", help="fail on more than N recompiles")
    add("--patch-nvtx", action="store_true", help="call compat_nvtx.patch_nvtx() first")
    add("--max-calls", type=positive(int), metavar="N", help="stop a script after N compiled calls")
    add(
        "--timeout",
        type=positive(float),
        default=900,
        metavar="SECONDS",
        help="for each process (default: 900)",
    )
    add(
        "target",
        help="SCRIPT.py, FILE.py:NAME or MODULE:NAME, where NAME() returns (model, args[, kwargs])",
    )
    add("arguments", nargs=argparse.REMAINDER, help="for the script")
    parser.set_defaults(run=lambda options: run(parser, options))


def _assignment(text: str) -> str:
    if "=" not in text or not text.partition("=")[0]:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return text


def run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    # Imported late, because the audit loads Dynamo.
    from ..audit.baseline import apply_baseline, read_baseline, why_it_is_no_baseline, write_baseline
    from ..audit.matrix import all_agree, as_table, audit_as_it_is, audit_each
    from ..audit.request import Request

    if Request(options.target).factory():
        # There is no script to take what follows the target, so it is more options.
        options = parser.parse_args([*options.arguments, options.target], options)
        if options.arguments:
            raise InputError(f"unexpected argument {options.target!r}: only a script takes arguments")
    elif options.backend or options.export or options.dynamic or options.fullgraph or options.options:
        raise InputError(
            "--backend, --option, --dynamic, --fullgraph and --export need FILE.py:NAME;"
            " a script makes its own torch.compile call"
        )
    elif misplaced := _FOR_SCRIPTS.intersection(options.arguments):
        print(
            f"note: {min(misplaced)} goes to the script; the audit's own options come before it",
            file=sys.stderr,
        )
    path = options.baseline
    if options.update_baseline and not path:
        raise InputError("--update-baseline needs --baseline FILE")
    # Also before an update: what is not a baseline that we understand is never overwritten.
    baseline = read_baseline(path) if path and (os.path.exists(path) or not options.update_baseline) else None

    names = {field.name for field in dataclasses.fields(Request)}
    request = Request(**{name: value for name, value in vars(options).items() if name in names})
    if options.update_baseline or (baseline is not None and baseline.recompiles is not None):
        request = dataclasses.replace(request, judges_recompiles=True)
    reports = (
        audit_each(request, options.timeout) if options.matrix else [audit_as_it_is(request, options.timeout)]
    )
    agree = all_agree(reports)
    if options.update_baseline:
        if why := why_it_is_no_baseline(reports[0]) if agree else "the implementations differ":
            print(f"{path} is left as it is: {why}", file=sys.stderr)
        else:
            write_baseline(path, reports[0])
            baseline = read_baseline(path)
            print(f"wrote {path}", file=sys.stderr)
    if baseline is not None:
        reports = [apply_baseline(report, baseline) for report in reports]

    worst = next((report for report in reports if not report.ok), reports[0])
    ok = agree and worst.ok
    if options.json:
        matrix = (
            {"matrix": [report.to_dict() for report in reports], "matrix_agrees": agree}
            if options.matrix
            else {}
        )
        print(json.dumps(worst.to_dict() | {"ok": ok} | matrix, indent=2))
    else:
        print(f"{as_table(reports)}\n\nWith {worst.implementation}: {worst}" if options.matrix else worst)
    return 0 if ok else 1
