"""Small jobs under ``run --auto``, each in a process of its own."""

import sys
import textwrap

import pytest

from compat_nvtx.profiler.record import storing
from support import processes
from support.program_files import copy_program

MIB = 1 << 20
PEAKS = ("--peak", "float32=1e11", "--peak", "bytes=1e10")
COSTS = ("--costs", *PEAKS)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a CPU's memory")


def run_in(folder, program, *options, arguments=(), status=0):
    """Returns the record and the printed report. ``program`` is a file, or else its text."""
    if isinstance(program, str):
        (folder / "job.py").write_text("import os, signal, time, torch\n" + textwrap.dedent(program).strip())
    else:
        copy_program(program, folder)
    command = ("run", "--auto", *options, "--json", "t.json", "job.py", *arguments)
    done = processes.command(*command, cwd=folder, status=status, from_scratch=bool(status))
    return storing.load(folder / "t.json"), done.stderr


def row_of(record, *path):
    return next(row for row in record.rows if row.path == path)
