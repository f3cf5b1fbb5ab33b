"""The ``compat-nvtx`` command."""

import argparse
from collections.abc import Sequence

from . import doctor


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="compat-nvtx", description="NVTX ranges that never change what the compiler does."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (doctor,):
        command.register(commands)
    options = parser.parse_args(argv)
    status: int = options.run(options)
    return status
