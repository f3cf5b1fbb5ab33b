"""Implement the ``compat-nvtx`` command, with one module for each subcommand."""

import argparse
import io
import sys
from collections.abc import Sequence

from ..util.errors import InputError
from ..util.tables import printable, show
from . import audit_command, compare_command, doctor_command, report_command, run_command


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        installed = next(iter(metadata.distributions(name="compat_nvtx")), None)
        print(f"{parser.prog} {installed.version if installed else '(not installed)'}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="compat-nvtx", description="NVTX ranges that never change what the compiler does."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version, and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (doctor_command, audit_command, run_command, report_command, compare_command):
        command.register(commands)
    options = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text on a terminal that lacks its letters
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except InputError as error:
        print(f"compat-nvtx: {printable(error)}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        show("", sys.stdout)  # which lets go of the pipe
        return 141
    except KeyboardInterrupt:
        return 130
    return status
