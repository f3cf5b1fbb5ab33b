"""The programs that tests run. They are in a ``programs`` folder beside those tests."""

import shutil
from pathlib import Path


def programs_beside(test_file):
    return Path(test_file).with_name("programs")


def copy_program(program, folder, name="job.py"):
    shutil.copyfile(program, folder / name)


def line_of(program, text, name="job.py"):
    """How a report names the only line that holds ``text``, in a copy of the program called ``name``."""
    (number,) = (number for number, line in enumerate(program.read_text().splitlines(), 1) if text in line)
    return f"{name}:{number}"
