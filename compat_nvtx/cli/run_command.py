"""Implement ``compat-nvtx run``, which runs a job with ranges and timing on, and reports on it."""

import argparse
import json
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

from .. import settings
from ..profiler.launcher import command, process_results, reporting, supervising
from ..profiler.launcher.outputs import Outputs
from ..settings import SETTINGS, Steps, parse_steps
from ..util import signals
from ..util.attaching import attached_by
from ..util.errors import InputError
from ..util.files import is_a_stream
from . import nsys
from .options import add_html, add_peak, check_output


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a script or any command with ranges and timing on",
        usage="%(prog)s [options] (SCRIPT.py | -m MODULE | -- COMMAND) [ARGS ...]",
        description="Prints the table of ranges at the end, and exits with the job's status.",
    )
    add = parser.add_argument
    add("--trace", metavar="FILE", help="write a Chrome trace, which Perfetto opens")
    add("--json", metavar="FILE", help="write the rows as JSON")
    add("--csv", metavar="FILE", help="write the rows as CSV")
    add_html(parser)
    add("--steps", type=_steps, metavar="START:STOP", help="only these steps, as a slice")
    add("--auto", action="store_true", help="both of the next, and steps, and rows that add up to them")
    add("--modules", action="store_true", help="give a range to each module that the script calls")
    add("--patch-nvtx", action="store_true", help="take in the ranges of torch.cuda.nvtx and nvtx.annotate")
    add("--costs", action="store_true", help="measure kernels, lines, FLOPs, bytes and memory in a few steps")
    add_peak(parser)
    add("--nsys", action="store_true", help="run under Nsight Systems, and report on its timeline")
    add("-m", dest="module", action="store_true", help="the program is a module")
    add("words", nargs=argparse.REMAINDER, metavar="PROGRAM", help="the program, and its arguments")
    parser.set_defaults(run=run)


def _steps(typed: str) -> Steps:
    try:
        return parse_steps(typed)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def run(options: argparse.Namespace) -> int:
    words = command.command_for(options.words, is_module=options.module)
    program = options.words[1] if options.words[0] == "--" else options.words[0]
    if options.nsys and not shutil.which("nsys"):
        raise InputError("--nsys needs Nsight Systems' nsys on the PATH")
    if options.peak and not options.costs:
        raise InputError("--peak needs --costs")
    scripts = [program, *(each for each in words if each.endswith(".py"))]
    files = _files(options, scripts)
    # Nsight's record has the GPU's timeline, but only the job's own has costs.
    of_nsight: dict[str, str] = {
        kind: files.pop(kind)
        for kind in ("json", "html")
        if kind in files and options.nsys and not options.costs
    }
    environment = _environment(options, files)
    profile = nsys.new_report(program) if options.nsys else None
    if profile is not None:
        words = [*nsys.prefix(profile, environment), *words]
    outputs = Outputs(files.values())
    with (
        signals.postponed() as arrived,
        tempfile.TemporaryDirectory(prefix="compat_nvtx_", ignore_cleanup_errors=True) as temporary,
    ):
        (folder := Path(temporary, "open")).mkdir()
        inbox, interim = process_results.Inbox(folder), reporting.InterimFiles(files.get("json"), outputs)

        def keep_up() -> None:
            if inbox.read():
                interim.update(inbox.results)

        status = supervising.run_to_its_end(words, {**environment, settings.JOB: str(folder)}, keep_up)
        if status < 0 or status > 128:
            inbox.wait_for_the_dying()
        lost = inbox.close() + len(inbox.lost)
        submitted = inbox.results
        # After SIGTERM, a scheduler leaves little time.
        if not arrived and status not in (-signal.SIGTERM, 128 + signal.SIGTERM):
            submitted = list(map(reporting.with_peaks, submitted))
        is_written = reporting.report(submitted, lost, status, files, outputs)
        interim.remove_outdated()
        if files and not all(inbox.lost):  # a main process or a rank has no file
            is_written = False
    if profile is not None:
        is_written &= nsys.report_on(profile, of_nsight)
    return supervising.exit_status(status) or int(not is_written)


def _files(options: argparse.Namespace, scripts: list[str]) -> dict[str, str]:
    """Return the absolute path of each output file that an option or a variable asks for, by its kind."""
    asked = {
        kind: getattr(options, kind) or os.environ.get(variable)
        for kind, variable in settings.FILE_VARIABLES.items()
    }
    files: dict[str, str] = {}
    for kind, path in (asked | {"html": options.html}).items():
        if not path:
            continue
        check_output(f"--{kind}", path, scripts)
        for other, others_path in files.items():
            if _are_one_file(path, others_path):
                raise InputError(f"--{other} and --{kind} would both write {path}; give each its own file")
        files[kind] = os.path.abspath(path)
    return files


def _are_one_file(first: str, second: str) -> bool:
    """Return whether two outputs would overwrite each other. Streams, such as stdout, never do."""
    if is_a_stream(first) and is_a_stream(second):
        return False
    return os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))


def _environment(options: argparse.Namespace, files: dict[str, str]) -> dict[str, str]:
    environment = attached_by("compat_nvtx.profiler.live.attach", os.environ) | {
        settings.SWITCH: "1",
        settings.TIMING_VARIABLES[0]: str(SETTINGS.timing or 1),
        settings.JOB_FLAGS: ",".join(
            each for each in ("auto", "modules", "patch_nvtx", "costs") if getattr(options, each)
        ),
        settings.JOB_BEGAN: str(time.time_ns()),
        **{settings.FILE_VARIABLES[kind]: path for kind, path in files.items() if kind != "html"},
    }
    if options.costs:
        environment[settings.JOB_PEAKS] = json.dumps(dict(options.peak))
    if options.steps:
        environment[settings.STEPS] = str(options.steps)
    # Nsight times the device itself, and our events would only crowd its profile.
    if options.nsys and not (SETTINGS.time_graphs or set(files) - {"html"}):
        environment.setdefault(settings.EVENTS, "0")
    return environment
