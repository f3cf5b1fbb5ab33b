"""Which files were asked for, and which of them the job has written already.

A process writes its own if it cannot hand its record in, as on another machine. So does a nested ``run``.
"""

import contextlib
import glob
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...settings import FILE_VARIABLES, JOB_BEGAN
from ...util.files import is_a_stream
from ...util.signals import ignoring

_SECONDS_FOR_THE_LOCK = 1.0
_Version = tuple[int, int, int]


class Outputs:
    """Make it before the job starts. It goes by no clock, since another machine has another one."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._before = {path: _versions(path) for path in paths}

    def note_as_ours(self, path: str, files: Iterable[Path]) -> None:
        versions = _versions(path)
        self._before[path].update((file, versions[file]) for file in files if file in versions)

    def written_by_the_job(self, path: str) -> list[Path]:
        """``path`` itself, and those that differ from it by a rank or a process."""
        before = self._before[path]
        return sorted(file for file, version in _versions(path).items() if before.get(file) != version)


def _versions(name: str) -> dict[Path, _Version]:
    if is_a_stream(name):
        return {}
    path, found = Path(name), {}
    family = re.compile(rf"{re.escape(path.stem)}(\.pid\d+|\.rank\d+|\.workers)*{re.escape(path.suffix)}")
    for file in path.parent.glob(f"{glob.escape(path.stem)}*"):
        if family.fullmatch(file.name):
            with ignoring(OSError):
                status = file.stat()
                found[file] = status.st_ino, status.st_mtime_ns, status.st_size
    return found


def asked_for_by_variables() -> dict[str, str]:
    """The files by their kinds. They are resolved now, as the program may change its directory."""
    paths = {kind: os.environ.get(variable) for kind, variable in FILE_VARIABLES.items()}
    asked_for = {kind: os.path.abspath(path) for kind, path in paths.items() if path}
    if asked_for:
        os.environ.setdefault(JOB_BEGAN, str(time.time_ns()))  # whatever this process starts is of its job
    return asked_for


def is_of_this_job(path: Path) -> bool:
    """For a process of the job, which cannot know the files from before that."""
    with ignoring(OSError, KeyError, ValueError):
        return path.is_file() and path.stat().st_mtime_ns >= int(os.environ[JOB_BEGAN])
    return False


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Where the system can. Processes of one job often end at the same moment.

    Whoever holds the lock for longer than a write takes is no process of ours, and is not waited for.
    """
    with contextlib.ExitStack() as undo:
        if sys.platform != "win32":
            import fcntl

            with ignoring(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                handle = os.open(folder, os.O_RDONLY)
                undo.callback(os.close, handle)
                deadline = time.monotonic() + _SECONDS_FOR_THE_LOCK
                while time.monotonic() < deadline:
                    with ignoring(BlockingIOError):
                        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
        yield
