"""Track the requested output files, and detect those that the job has already written.

A nested ``run`` writes its own files. So does a process that cannot submit its record, as on another machine.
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
    """This is a snapshot of the output files, taken before the job starts, to detect later writes.

    It compares file metadata instead of using the current time, because clocks differ between machines.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._before = {path: _versions(path) for path in paths}

    def note_as_ours(self, path: str, files: Iterable[Path]) -> None:
        versions = _versions(path)
        self._before[path].update((file, versions[file]) for file in files if file in versions)

    def written_by_the_job(self, path: str) -> list[Path]:
        """Return the new or changed files among ``path`` and its per-rank and per-process variants."""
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
    """Return each requested file's absolute path by kind, resolved now in case of a later ``chdir``."""
    paths = {kind: os.environ.get(variable) for kind, variable in FILE_VARIABLES.items()}
    asked_for = {kind: os.path.abspath(path) for kind, path in paths.items() if path}
    if asked_for:
        os.environ.setdefault(JOB_BEGAN, str(time.time_ns()))  # child processes inherit the start time
    return asked_for


def is_of_this_job(path: Path) -> bool:
    """Return whether the file was modified since the job started, for processes that have no snapshot."""
    with ignoring(OSError, KeyError, ValueError):
        return path.is_file() and path.stat().st_mtime_ns >= int(os.environ[JOB_BEGAN])
    return False


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder where the OS allows it, because a job's processes often exit at the same time.

    The wait is bounded: a lock that is held for longer than a write takes belongs to another program.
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
