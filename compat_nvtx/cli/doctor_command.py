"""Implement ``compat-nvtx doctor``, which describes the installation and can check that ranges work."""

import argparse
import dataclasses
import json
from typing import Any

from ..util.tables import table


def register(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="show the chosen implementation and the installation's state")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--check",
        action="store_true",
        help="run a tiny model through each compiler, and exit with 1 if one loses its ranges",
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..check.installation import examine
    from ..check.parent import run_check

    findings = examine()
    if not options.json:
        print(_as_text(findings), flush=True)
    results = list(run_check()) if options.check else []
    checks = {"checks": list(map(dataclasses.asdict, results))} if options.check else {}
    if options.json:
        print(json.dumps(findings | checks, indent=2))
    elif results:
        print(f"\n{table(['path', 'device', 'ranges', ''], list(map(dataclasses.astuple, results)), '<<<<')}")
    return int(any(result.status == "failed" for result in results))


def _as_text(findings: dict[str, Any]) -> str:
    gpus, dla_cores = findings["gpus"], findings["dla_cores"]
    rows = [
        ("implementation", findings["implementation"]),
        ("because", findings["reason"]),
        *((name, version or "not installed") for name, version in findings["versions"].items()),
        ("inner ranges", findings["inner_ranges"]),
        ("emits through", findings["emits_through"] or "nothing"),
        ("profiler", "attached" if findings["profiler_attached"] else "not attached"),
        ("GPUs", "unknown" if gpus is None else ", ".join(gpu["name"] for gpu in gpus) or "none"),
        ("driver", findings["driver"] or "unknown"),
        ("DLA cores", "unknown" if dla_cores is None else dla_cores),
        *(("warning", warning) for warning in findings["warnings"]),
    ]
    return "\n".join(f"{name:<16}{value}" for name, value in rows)
