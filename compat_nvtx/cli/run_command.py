"""``compat-nvtx run``."""

import argparse
import os
import shutil
import sys
from typing import Any

from ..errors import InputError
from ..files import require_writable
from ..settings import EVENTS, FILE_VARIABLES, SETTINGS, STEPS, SWITCH, TIMING_VARIABLES, Steps, parse_steps
from .nsys import call, profile


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a script with ranges and timing on",
        usage="%(prog)s [options] (SCRIPT.py | -m MODULE) [ARGS ...]",
        description="Prints the table of ranges at the end, and exits with the script's status.",
    )
    add = parser.add_argument
    add("--trace", metavar="FILE", help="write a Chrome trace, which Perfetto opens")
    add("--json", metavar="FILE", help="write the rows as JSON")
    add("--csv", metavar="FILE", help="write the rows as CSV")
    add("--steps", type=_steps, metavar="START:STOP", help="only these steps, as a slice")
    add("--auto", action="store_true", help="both of the next, and steps, and rows that add up to them")
    add("--modules", action="store_true", help="give a range to each module that the script calls")
    add("--patch-nvtx", action="store_true", help="take in the ranges of torch.cuda.nvtx and nvtx.annotate")
    add("--nsys", action="store_true", help="run under Nsight Systems, and end with its table")
    add("-m", dest="module", action="store_true", help="the program is a module")
    add("program", help="the script or the module")
    add("arguments", nargs=argparse.REMAINDER, help="for the program")
    parser.set_defaults(run=run)


def _steps(typed: str) -> Steps:
    try:
        return parse_steps(typed)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def run(options: argparse.Namespace) -> int:
    if not options.module and not os.path.exists(options.program):
        raise InputError(f"there is no file {options.program}; for a module, use -m")
    if options.nsys and not shutil.which("nsys"):
        raise InputError("--nsys needs Nsight Systems' nsys on the PATH")
    environment = {**os.environ, SWITCH: "1", TIMING_VARIABLES[0]: str(SETTINGS.timing or 1)}
    for kind, variable in FILE_VARIABLES.items():
        if path := getattr(options, kind):
            if os.path.realpath(path) == os.path.realpath(options.program):
                raise InputError(f"--{kind} would overwrite the script {path}")
            require_writable(path)  # now, rather than after a long job
            environment[variable] = os.path.abspath(path)
    if options.steps:
        environment[STEPS] = str(options.steps)
    flags = ",".join(flag for flag in ("module", "auto", "modules", "patch_nvtx") if getattr(options, flag))
    command = [
        sys.executable,
        "-m",
        "compat_nvtx.timing.child",
        flags or "-",
        options.program,
        *options.arguments,
    ]
    if options.nsys:
        # Nsight times the device itself, and our events would only crowd its profile.
        if not (SETTINGS.time_graphs or any(map(environment.get, FILE_VARIABLES.values()))):
            environment.setdefault(EVENTS, "0")
        return profile(command, environment, options.program)
    if os.name == "posix":  # signals then reach the program once, and its status needs no passing on
        os.execve(sys.executable, command, environment)
    return call(command, environment)
