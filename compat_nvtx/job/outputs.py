"""Which of the files that ``run`` is to write the job has written itself.

A process does that if it cannot hand its record in, as on another machine. So does a nested ``run``.
"""

import contextlib
import glob
import re
from collections.abc import Iterable
from pathlib import Path

from ..files import is_a_stream

_Version = tuple[int, int, int]


class Outputs:
    """Make it before the job starts. It goes by no clock, since another machine has another one."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._before = {path: _versions(path) for path in paths}

    def written_by_the_job(self, path: str) -> list[Path]:
        """``path`` itself, and those that differ from it by a rank or a process."""
        before = self._before[path]
        return sorted(file for file, version in _versions(path).items() if before.get(file) != version)


def _versions(name: str) -> dict[Path, _Version]:
    if is_a_stream(name):
        return {}
    path, found = Path(name), {}
    family = re.compile(rf"{re.escape(path.stem)}(\.pid\d+|\.rank\d+)*{re.escape(path.suffix)}")
    for file in path.parent.glob(f"{glob.escape(path.stem)}*"):
        if family.fullmatch(file.name):
            with contextlib.suppress(OSError):
                status = file.stat()
                found[file] = status.st_ino, status.st_mtime_ns, status.st_size
    return found
